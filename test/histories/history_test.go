package histories

import "slices"

const (
	namespace        = "test"
	ownPublication   = "unbottle_" + namespace
	givenPublication = "given"
)

// publicationKind says who makes the publication, and of what.
type publicationKind string

const (
	ownList        publicationKind = "the producer's own list"
	ownAllTables   publicationKind = "the producer's own FOR ALL TABLES"
	givenAllTables publicationKind = "a given FOR ALL TABLES"
	givenTables    publicationKind = "a given FOR TABLE"
	givenSchemas   publicationKind = "a given FOR TABLES IN SCHEMA"
	givenParts     publicationKind = "a given FOR TABLE with column lists and row filters"
)

func (k publicationKind) given() bool { return k != ownList && k != ownAllTables }

func (k publicationKind) name() string {
	if k.given() {
		return givenPublication
	}
	return ownPublication
}

// history is all that a seed decides. Any of its actions may be left out, since
// a statement that Postgres refuses is skipped.
type history struct {
	seed        uint64
	publication publicationKind
	// ddl has the schema carried to an empty target, and copies has the producer also
	// send copies for those who do not follow it.
	ddl, copies bool
	// counted has each transaction write its number, by which the states that the
	// mirror passes through are checked. Without it, DDL commits with no row change.
	counted bool
	// fixture makes the bystanders and the publication, and is never shrunk.
	fixture string
	actions []action
}

type action struct {
	kind actionKind
	text string
	// A round ends with a comparison, and round 0 comes before the producer's first
	// start. An episode's actions aim at one table, column or type.
	round, episode, transaction int
}

type actionKind int

const (
	statement  actionKind = iota
	standalone            // a statement that cannot run in a transaction
	write                 // a query whose answer is the statement, fitted to the table's columns
	stopProducer
	holdProducer  // its connections to the source are slower than the statements
	startProducer // for the first time, and go on during its snapshot
	askSnapshot   // of the table in text, or of all, and go on during it
	catchUp       // let the producer run, wait for the mirror, and compare
)

func (h history) without(unwanted func(index int, a action) bool) history {
	all := h.actions
	h.actions = nil
	for i, a := range all {
		if !unwanted(i, a) {
			h.actions = append(h.actions, a)
		}
	}
	return h
}

func (h history) has(kind actionKind) bool {
	return slices.ContainsFunc(h.actions, func(a action) bool { return a.kind == kind })
}

// transactions splits actions into the runs that commit together.
func transactions(actions []action) (runs [][]action) {
	for i, a := range actions {
		if i == 0 || a.transaction != actions[i-1].transaction {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], a)
	}
	return runs
}

// symptom is a way to fail. Shrinking keeps to one.
type symptom string

const (
	wrongRows       symptom = "the rows differ"
	wrongOnTheWay   symptom = "the mirror passed through a state that the source never had"
	bystanderCopied symptom = "a table that nothing touched was copied"
	wrongSchema     symptom = "the schemas differ"
	wentStale       symptom = "a table went stale though no value was rewritten"
	sourceHarmed    symptom = "a statement failed because of the pipeline"
	consumerWrong   symptom = "a consumer holds wrong rows"
	stopped         symptom = "a process stopped"
	hung            symptom = "the mirror did not catch up"
	harnessBroke    symptom = "the test itself failed"
)

type failure struct {
	symptom symptom
	detail  string
}

func (f *failure) Error() string { return string(f.symptom) + ": " + f.detail }

// outcome is what came of running a history.
type outcome struct {
	failure *failure // nil if it passed
	// ran has the actions that took effect, and script the same as SQL.
	ran     history
	script  []string
	refused int
	log     string
}
