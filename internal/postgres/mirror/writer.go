package mirror

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

const (
	// singleTripSteps is the most steps whose counts the server checks, so that
	// COMMIT can be sent with them. Past it, the checks cost more than a round trip.
	singleTripSteps = 32
	miscounted      = "unbottle: unexpected row count "
	// preparedBytes bounds the statements that the server keeps, by their text.
	preparedBytes = 4 << 20
)

// writer runs steps in target transactions. One goroutine has it at a time.
type writer struct {
	session *sinkstate.Session
	replica bool // the session has the replica role

	verified map[*table]bool // in the open transaction
	altered  bool            // the open transaction has DDL

	prepared     map[string]string // names by statement key
	preparedSize int
}

// stepError is a step that failed, or affected got rows when it should not have.
type stepError struct {
	step
	got int64
	err error
}

func (e *stepError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("a write to %s affected the wrong number of rows", e.binding.target.name)
	}
	return fmt.Sprintf("write to %s: %v", e.binding.target.name, e.err)
}

func (e *stepError) Unwrap() error { return e.err }

// stagingError is the failure of a write to a stage.
type stagingError struct{ err error }

func (e stagingError) Error() string {
	return "stage a snapshot's rows in a temporary table of the target: " + e.err.Error() + detail(e.err)
}

func (e stagingError) Unwrap() error { return e.err }

// unmetError is a condition that did not hold.
type unmetError struct{ restart sinkstate.Restart }

func (e unmetError) Error() string { return string(e.restart) }

// uncounted is what stepError.got holds when the server did the counting.
const uncounted = -1

var (
	beginTransaction = command("BEGIN")
	deferConstraints = command("SET CONSTRAINTS ALL DEFERRED")
	commit           = command("COMMIT")
)

func command(sql string) step { return step{want: anyCount, statement: &statement{sql: sql, key: sql}} }

func required(c sinkstate.Condition) step {
	st := &statement{sql: c.SQL, counted: c.SQL, key: c.SQL}
	if c.Writes {
		st.counted += " RETURNING 1"
	}
	return step{want: 1, statement: st, arrays: c.Args, condition: &c}
}

// write runs steps in the open transaction or a new one, and commits if there is
// an advance. exact spends a round trip to learn the count of a step that is off.
func (w *writer) write(ctx context.Context, steps []step, advance *sinkstate.Advance, exact bool) error {
	all := make([]step, 0, len(steps)+8)
	if !w.session.InTransaction() {
		clear(w.verified)
		all = append(all, beginTransaction, required(w.session.Gate()))
		if !w.replica {
			all = append(all, deferConstraints)
		}
	}
	all = append(all, silenced(steps)...)
	for _, s := range steps {
		// Silencing changes a table's version.
		if s.binding != nil && !s.binding.target.silenced && !w.verified[s.binding.target] {
			w.verified[s.binding.target] = true
			all = append(all, required(s.binding.target.unchanged()))
		}
	}
	if advance == nil {
		return w.run(ctx, all, false)
	}

	all = append(all, required(w.session.Swap(*advance)))
	var err error
	if !exact && len(steps) <= singleTripSteps && !slices.ContainsFunc(all, needsClient) {
		err = w.run(ctx, append(all, commit), true)
	} else if err = w.run(ctx, all, false); err == nil {
		err = w.run(ctx, []step{commit}, false)
	}
	if err == nil {
		w.altered = false
		w.session.Committed(*advance)
	}
	return err
}

// silenced returns the steps between the silences of their tables. No other session sees those.
func silenced(steps []step) []step {
	var before, after []step
	var met []*table
	for i := range steps {
		if b := steps[i].binding; b != nil && b.target.silenced && !slices.Contains(met, b.target) {
			met = append(met, b.target)
			for _, silence := range b.target.Silences {
				before, after = append(before, unprepared(silence[0])), append(after, unprepared(silence[1]))
			}
		}
	}
	if len(met) == 0 {
		return steps
	}
	return slices.Concat(before, steps, after)
}

// begin opens a transaction, unless one is open.
func (w *writer) begin(ctx context.Context) error { return w.write(ctx, nil, nil, true) }

// needsClient reports whether the server cannot check a step's count. Rules
// rule out WITH.
func needsClient(s step) bool {
	return s.want != anyCount && (s.want != 1 || s.copyData != nil || s.statement.counted == "" || s.binding != nil && s.binding.target.Reacts)
}

func (w *writer) run(ctx context.Context, steps []step, serverCounts bool) error {
	for len(steps) > 0 {
		pipelined := slices.IndexFunc(steps, func(s step) bool { return s.copyData != nil })
		if pipelined < 0 {
			return w.pipeline(ctx, steps, serverCounts)
		}
		if err := w.pipeline(ctx, steps[:pipelined], serverCounts); err != nil {
			return err
		}
		s := &steps[pipelined]
		tag, err := w.conn().CopyFrom(ctx, bytes.NewReader(s.copyData), s.copySQL)
		if err := s.judge(tag, err); err != nil {
			return err
		}
		steps = steps[pipelined+1:]
	}
	return nil
}

func (w *writer) conn() *pgconn.PgConn { return w.session.Conn.PgConn() }

// pipeline sends steps in one round trip. The server skips all after an error.
func (w *writer) pipeline(ctx context.Context, steps []step, serverCounts bool) error {
	if len(steps) == 0 {
		return nil
	}
	if w.preparedSize > preparedBytes {
		clear(w.prepared)
		w.preparedSize = 0
		if err := w.session.Conn.DeallocateAll(ctx); err != nil {
			return err
		}
	}
	var (
		batch  pgconn.Batch
		values rowValues
	)
	for i := range steps {
		s := &steps[i]
		if s.arrays != nil && s.condition == nil { // planned for these rows and the table's present size
			batch.ExecParams(s.statement.sql, s.arrays, s.statement.types, nil, nil)
			continue
		}
		name, err := w.prepare(ctx, s.statement, serverCounts && s.want != anyCount)
		if err != nil {
			return s.judge(pgconn.CommandTag{}, err)
		}
		args := s.arrays
		if s.change != nil {
			args = values.of(s.statement, s.change)
		}
		batch.ExecPrepared(name, args, nil, nil)
	}

	results := w.conn().ExecBatch(ctx, &batch)
	for i := range steps {
		if !results.NextResult() {
			return steps[i].judge(pgconn.CommandTag{}, cmp.Or(results.Close(), io.ErrUnexpectedEOF))
		}
		if err := steps[i].judge(results.ResultReader().Close()); err != nil {
			results.Close()
			return err
		}
	}
	return results.Close()
}

// prepare returns the statement's name. In its checked form, it returns one row
// or fails, by casting the complaint to a number.
func (w *writer) prepare(ctx context.Context, st *statement, checked bool) (string, error) {
	key := st.key
	if checked {
		key += " checked"
	}
	if name, ok := w.prepared[key]; ok {
		return name, nil
	}
	name, sql := "unbottle_"+strconv.Itoa(len(w.prepared)), st.sql
	if checked {
		sql = "WITH affected AS (" + st.counted + ") SELECT (CASE WHEN pg_catalog.count(*) <> 1 THEN '" + miscounted +
			"'::text || pg_catalog.count(*)::text END)::int4 FROM affected"
	}
	if _, err := w.conn().Prepare(ctx, name, sql, st.types); err != nil {
		return "", err
	}
	w.prepared[key] = name
	w.preparedSize += len(sql) + 1<<10
	return name, nil
}

// judge returns an error unless the step did what it should.
func (s *step) judge(tag pgconn.CommandTag, err error) error {
	if s.affected != nil {
		*s.affected = tag.RowsAffected()
	}
	if err == nil && (s.want == anyCount || tag.RowsAffected() == s.want) {
		return nil
	}
	got := tag.RowsAffected()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "22P02" && strings.Contains(refusal.Message, miscounted) {
		got, err = uncounted, nil
	}
	switch {
	case s.binding != nil:
		return &stepError{*s, got, err}
	case err != nil && s.txn != nil:
		return stagingError{err}
	case err != nil:
		return err
	}
	return unmetError{s.condition.Unmet}
}

// rowValues lends one row's parameters, until the next are asked for.
type rowValues struct {
	args [][]byte
	text []byte
}

func (r *rowValues) of(st *statement, change *unbottle.Change) [][]byte {
	size := 1 // an empty value must not be nil, which is NULL
	for _, arg := range st.args {
		size += len(arg.of(change).Text)
	}
	r.args, r.text = r.args[:0], slices.Grow(r.text[:0], size)
	for _, arg := range st.args {
		if value := arg.of(change); value.Kind == unbottle.Present {
			r.text = append(r.text, value.Text...)
			r.args = append(r.args, r.text[len(r.text)-len(value.Text):])
		} else {
			r.args = append(r.args, nil)
		}
	}
	return r.args
}
