package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/registry"
)

// Exam says what to check. Whatever is empty is left out.
type Exam struct {
	Config
	Source, Target string
	// Policy is the producer's. Its Publication is empty for the producer's own.
	Policy              pgcatalog.Policy
	SingleTopic, Evolve bool
	// Sink, Replace and AcceptLoss are those of apply.
	Sink       string
	Replace    bool
	AcceptLoss map[unbottle.TableName][]string
}

// Level is how much a finding matters.
type Level string

// The levels. Only a Problem would stop a producer or a sink.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
)

// Finding is one line of `unbottle doctor`. Text includes the remedy.
type Finding struct {
	Area  string `json:"area"`
	Level Level  `json:"level"`
	Text  string `json:"text"`
}

// examination carries what one area's checks learn on to the next.
type examination struct {
	Exam
	findings []Finding
	area     string
	troubled bool

	entry registry.Namespace
	slots []pgsource.Slot
	// listed is set if slots has been read from the source.
	listed bool
	tables []*unbottle.Table
}

// Examine checks each area, and changes nothing.
func Examine(ctx context.Context, exam Exam) []Finding {
	e := &examination{Exam: exam, findings: []Finding{}}
	e.check(ctx, "registry", e.Registry.Address != "", e.checkRegistry)
	e.check(ctx, "source", e.Source != "", e.checkSource)
	e.check(ctx, "kafka", len(e.Brokers)+len(e.entry.Brokers) > 0, e.checkKafka)
	e.check(ctx, "target", e.Target != "", e.checkTarget)
	return e.findings
}

func (e *examination) check(ctx context.Context, area string, wanted bool, run func(context.Context) (summary string, err error)) {
	if !wanted {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	e.area, e.troubled = area, false
	summary, err := run(ctx)
	if e.problems(err); !e.troubled {
		e.add(OK, "%s", summary)
	}
}

func (e *examination) add(level Level, format string, args ...any) {
	e.findings = append(e.findings, Finding{e.area, level, fmt.Sprintf(format, args...)})
	e.troubled = e.troubled || level == Problem
}

func (e *examination) problems(errs ...error) {
	for _, err := range errs {
		if err != nil {
			e.add(Problem, "%s", err)
		}
	}
}

func (e *examination) checkRegistry(ctx context.Context) (string, error) {
	if brokers := store.Brokers(e.Registry.Address); brokers != nil {
		if err := e.checkRegistryTopic(ctx, brokers); err != nil || e.troubled {
			return "", err
		}
	}
	d, err := regwriter.Open(ctx, e.Registry)
	if err != nil {
		return "", err
	}
	defer d.Close()
	if e.Namespace == "" {
		return "it answers", nil
	}
	if e.entry, err = d.Lookup(ctx, e.Namespace); errors.Is(err, registry.ErrNotFound) {
		return "it answers; the first producer will register the namespace (" + err.Error() + ")", nil
	}
	if err == nil && e.entry.Producer == nil {
		e.add(Warning, "no producer is running, so the slot keeps the source's log: start one, or run `unbottle drop`")
	}
	return fmt.Sprintf("namespace %q has %d tables", e.Namespace, len(e.entry.Tables)), err
}

func (e *examination) checkSource(ctx context.Context) (string, error) {
	source, err := pgsource.Connect(ctx, e.Source)
	if err != nil {
		return "", err
	}
	defer source.Close()
	server, err := pgcatalog.ReadServer(ctx, source.Conn)
	if err != nil {
		return "", err
	}
	serverProblems := server.Problems()
	if e.problems(serverProblems...); len(serverProblems) == 0 {
		e.problems(source.CheckReplication(ctx))
	}
	if server.Standby {
		e.add(Problem, "the source is a standby: point at the primary, or list both and add target_session_attrs=primary")
	}
	if e.entry.Name != "" {
		e.problems(checkSameSource(e.Namespace, wire.Source{SystemID: e.entry.Source.SystemID, Database: e.entry.Source.Database}, wire.Source(server.Source)))
	}
	e.problems(e.checkPatroni(ctx, source.Conn))
	seeded, err := e.checkSlots(ctx, source, server)
	if err != nil {
		return "", err
	}

	policy := e.Policy
	policy.OwnsPublication = policy.Publication == ""
	policy.Publication = cmp.Or(policy.Publication, pgsource.PublicationName(e.Namespace))
	catalog, err := pgcatalog.Read(ctx, source.Conn, policy.Publication)
	if err != nil {
		return "", err
	}
	if seeded {
		e.problems(policy.Plan(catalog, server).Problems...)
	} else {
		e.problems(policy.FirstPlan(catalog, server).Problems...)
	}
	for _, name := range catalog.Unlogged(policy.Selection) {
		e.add(Warning, "%s is unlogged and will not be published: run ALTER TABLE %[1]s SET LOGGED if it should be", name)
	}
	types := pgcatalog.Types{}
	for _, t := range policy.Candidates(catalog) {
		table, err := types.Describe(ctx, source.Conn, t.Name, t.Columns, t.Key, t.FullIdentity())
		if err != nil {
			return "", err
		}
		e.tables = append(e.tables, table)
	}
	return fmt.Sprintf("role %q can publish %d tables of database %q", server.Role, len(e.tables), server.Source.Database), nil
}

func (e *examination) checkSlots(ctx context.Context, source *pgsource.Source, server pgcatalog.Server) (seeded bool, err error) {
	slots, err := source.Slots(ctx, e.Namespace)
	e.slots, e.listed = slots, err == nil
	for _, slot := range slots {
		if slot.Lost {
			e.add(Problem, "Postgres has invalidated slot %s: run `unbottle produce --reseed`", slot.Name)
		}
	}
	const more = "run ALTER SYSTEM SET max_replication_slots to a higher number and restart Postgres, or drop an unused slot"
	switch spare := server.FreeSlots + min(len(slots), 1); {
	case spare < 1:
		e.add(Problem, "no replication slot is free: "+more)
	case spare < 2:
		e.add(Warning, "copying a table again needs a second replication slot, and none would be free: "+more)
	}
	if !server.SlotsLimited {
		e.add(Warning, "nothing limits the log that a slot keeps, so a stopped producer can fill the disk: "+
			"consider ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'")
	}
	return len(slots) > 0, err
}
