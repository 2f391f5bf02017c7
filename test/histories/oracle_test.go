package histories

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

// oracle decides whether the mirror is right.
type oracle struct {
	*lab
	history history

	// started is set by the first check, and checked until the next commit.
	started, checked bool
	// states are the source's after each numbered transaction, from 0.
	states []state
	// optionsChanged excuses copies of the bystanders: options bear on every table.
	optionsChanged bool
	// widened excuses a table's absence on the way: one that the user adds holds no mirror.
	widened bool
	// mayGoStale is set, with DDL, if a statement since the last check gives cause for that.
	mayGoStale bool
}

var widensPublication = regexp.MustCompile("ALTER PUBLICATION " + givenPublication + " (ADD|SET) TABLE")

func (o *oracle) counting() bool { return o.history.counted && o.started }

// numbering returns the statement, if any, that ends the next transaction.
func (o *oracle) numbering() string {
	if !o.counting() {
		return ""
	}
	return fmt.Sprintf("UPDATE bystander.counter SET n = %d;", len(o.states))
}

func (o *oracle) committed(ctx context.Context, script []string) error {
	o.checked = false
	if slices.ContainsFunc(script, func(sql string) bool { return strings.Contains(sql, " SET (publish") }) {
		o.optionsChanged = true
	}
	o.widened = o.widened || slices.ContainsFunc(script, widensPublication.MatchString)
	if o.history.ddl {
		return o.committedWithDDL(ctx, script)
	}
	if !o.counting() {
		return nil
	}
	s, err := o.readSource(ctx)
	o.states = append(o.states, s)
	return err
}

func (o *oracle) readSource(ctx context.Context) (state, error) {
	publication := "'" + o.history.publication.name() + "'"
	if o.history.publication == ownList {
		publication = "NULL"
	}
	return readState(ctx, o.source, "SELECT * FROM harness.published("+publication+")")
}

// check is called once the mirror has caught up.
func (o *oracle) check(ctx context.Context, seen sightings) error {
	if o.history.ddl {
		return o.checkWithDDL(ctx, seen)
	}
	source, err := o.readSource(ctx)
	if err != nil {
		return err
	}
	mirror, err := readState(ctx, o.target, mirroredTables)
	if err != nil {
		return err
	}
	if len(source["bystander.plain"].rows) == 0 {
		return fmt.Errorf("the bystanders are not among the published tables: %v", source)
	}
	if !o.started {
		o.states = []state{source}
	}
	o.started, o.checked = true, true
	if text := difference(source, mirror); text != "" {
		return &failure{wrongRows, text}
	}
	if err := o.checkOnTheWay(seen.states); err != nil {
		return err
	}
	if seen.copied != "" && !o.optionsChanged {
		return &failure{bystanderCopied, seen.copied}
	}
	return seen.err
}

func (o *oracle) checkOnTheWay(mirrored []state) error {
	for _, mirror := range mirrored {
		counter := mirror["bystander.counter"].rows
		if len(counter) != 1 {
			return &failure{wrongOnTheWay, fmt.Sprint("bystander.counter has the rows ", counter)}
		}
		n, err := strconv.Atoi(counter[0]["n"])
		if err != nil {
			return err
		}
		source := o.states[n].lasting(o.states[n+1:])
		for name := range source {
			if _, joined := mirror[name]; o.widened && !joined {
				delete(source, name)
			}
		}
		if text := difference(source, mirror); text != "" {
			return &failure{wrongOnTheWay, fmt.Sprintf("after commit %d, %s", n, text)}
		}
	}
	return nil
}

// witness notes what the mirror reads and commits, from the mirror's goroutines.
type witness struct {
	mu   sync.Mutex
	seen sightings
}

type sightings struct {
	copied string  // a bystander that was in a snapshot other than the first
	stale  string  // a table that a consumer was told is stale
	states []state // what the mirror committed
	err    error
}

func (w *witness) note(change func(*sightings)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.seen)
}

// take returns what was seen since the last call.
func (w *witness) take() (seen sightings) {
	w.note(func(s *sightings) { seen, *s = *s, sightings{} })
	return seen
}

// readEachCommit returns an OnProgress, for which the mirror waits.
func (w *witness) readEachCommit(ctx context.Context, target *pgx.Conn, listing string) func(pgsink.Progress) {
	var committed int64
	return func(p pgsink.Progress) {
		if p.Changes+p.Transactions == committed {
			return
		}
		committed = p.Changes + p.Transactions
		mirror, err := readState(ctx, target, listing)
		w.note(func(s *sightings) {
			if err != nil {
				s.err = err
			} else {
				s.states = append(s.states, mirror)
			}
		})
	}
}

func (w *witness) watch(source pgsink.Source) pgsink.Source {
	return &watchedSource{source: source, witness: w}
}

type watchedSource struct {
	source        pgsink.Source
	witness       *witness
	firstSnapshot unbottle.LSN
}

func (s *watchedSource) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		for txn, err := range s.source.Follow(ctx, from) {
			if err == nil {
				s.inspect(txn)
			}
			if !yield(txn, err) {
				return
			}
		}
	}
}

func (s *watchedSource) inspect(txn *unbottle.Transaction) {
	for _, t := range txn.Replaces {
		if s.firstSnapshot == 0 {
			s.firstSnapshot = txn.LSN
		}
		if t.Schema == "bystander" && txn.LSN != s.firstSnapshot {
			s.witness.note(func(seen *sightings) { seen.copied = t.String() })
		}
	}
}
