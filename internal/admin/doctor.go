package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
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
	Hiding              hidden.Rules
	SingleTopic, Evolve bool
	Topics              kafkaio.TopicOptions
	Messages            []string
	// Sink, Replace and AcceptLoss are those of apply.
	Sink       string
	Replace    bool
	AcceptLoss map[unbottle.TableName][]string
	Names      namemap.Map
	// DDL is implied if the namespace carries it. RowsOnly says that apply does not follow it.
	DDL, RowsOnly               bool
	AllowSuperuser, CreateRoles bool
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
	// state is nil unless the marks have been read.
	state *wire.State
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
	e.check(ctx, "ddl", e.listed && e.carriesDDL(), e.checkDDL)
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
		e.add(Warning, "no producer is running, so the slot keeps the source's WAL: start one, or run `unbottle drop`")
	}
	return fmt.Sprintf("namespace %q has %d tables", e.Namespace, len(e.entry.Tables)), err
}
