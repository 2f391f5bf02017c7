package mirror

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Stage is a temporary table that holds rows of some tables, as text. So it ends with
// its session, no other can touch it, and it is neither logged nor published. It is
// made when a row first needs it.
type Stage struct {
	name  string
	users int
	made  bool
}

// In a stage, vals has a row's values under their places, and lacks those that are
// absent. Its differences are found by comparisons: a key that the table lacks, or a
// row that it should not have, by its address and the values of its key.
const createStage = `CREATE TABLE %[1]s (content int8, key text COLLATE pg_catalog."C", count int8, resets bool, vals jsonb, PRIMARY KEY (content, key));
	CREATE TABLE %[1]s_differences (comparison int8, key text COLLATE pg_catalog."C", relation oid, address tid, vals jsonb);
	CREATE INDEX ON %[1]s_differences (comparison)`

// NewStage does no I/O. The room of a stage is freed only when all its tables are done.
func (l *Load) NewStage() *Stage {
	return &Stage{name: "pg_temp.unbottle_stage_" + strconv.Itoa(l.newID())}
}

func (s *Stage) differences() string { return s.name + "_differences" }

func (t *Target) makeStages(ctx context.Context, stages ...*Stage) error {
	for _, s := range stages {
		if s.made {
			continue
		}
		_, err := t.session.Conn.Exec(ctx, fmt.Sprintf(createStage, s.name))
		if pgdial.Code(err) == insufficientPrivilege {
			cfg := t.session.Conn.Config()
			return refusal([]Problem{cannotStage(cmp.Or(cfg.Database, cfg.User), t.session.Access().Role)})
		}
		if err != nil {
			return fmt.Errorf("make a temporary table in the target: %w", err)
		}
		s.made = true
		t.stages++
		t.mostStages = max(t.mostStages, t.stages)
	}
	return nil
}

func cannotStage(database, role string) Problem {
	return Problem{"the role cannot make temporary tables, so a snapshot cannot be loaded ahead or compared with the target's rows",
		"GRANT TEMPORARY ON DATABASE " + quote(database) + " TO " + quote(role) + ";"}
}

// Discard ends a content that has been planned, and drops a stage that has no other.
func (t *Target) Discard(ctx context.Context, c *Content) error {
	if c.load.contents--; c.load.contents == 0 {
		c.load.seen = keyFilter{}
	}
	if c.stage.users--; c.stage.users > 0 || !c.stage.made {
		return nil
	}
	c.stage.made = false
	t.stages--
	if _, err := t.session.Conn.Exec(ctx, "DROP TABLE "+c.stage.name+", "+c.stage.differences()); err != nil {
		return fmt.Errorf("drop a temporary table in the target: %w", err)
	}
	return nil
}

// stageSteps writes the new keys first, since the merges may follow them.
func (c *Content) stageSteps() (steps []step) {
	if len(c.copyData) > 0 {
		steps = append(steps, step{want: anyCount, copyData: c.copyData, copySQL: "COPY " + c.stage.name + " FROM STDIN"})
	}
	if len(c.merges) == 0 {
		return steps
	}
	arrays := [][]byte{{'{'}, {'{'}, {'{'}, {'{'}}
	for _, row := range c.merges {
		c.load.json = appendJSON(c.load.json[:0], row.values)
		for i, text := range [...]string{row.key, strconv.Itoa(row.count), strconv.FormatBool(row.resets), string(c.load.json)} {
			arrays[i] = append(arrayEscapes.append(append(arrays[i], '"'), text), `",`...)
		}
	}
	for _, array := range arrays {
		array[len(array)-1] = '}'
	}
	assignments := "count = s.count + excluded.count"
	if c.key != nil {
		assignments = "count = excluded.count, resets = s.resets OR excluded.resets, " +
			"vals = CASE WHEN excluded.resets THEN excluded.vals ELSE s.vals || excluded.vals END"
	}
	steps = append(steps, unprepared(fmt.Sprintf(`INSERT INTO %s AS s
		SELECT %d, pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::int8[]), pg_catalog.unnest($3::bool[]), pg_catalog.unnest($4::jsonb[])
		ON CONFLICT (content, key) DO UPDATE SET %s`, c.stage.name, c.id, assignments), arrays...))
	if c.comparison != 0 {
		steps = append(steps, unprepared(fmt.Sprintf("INSERT INTO %s SELECT %d, pg_catalog.unnest($1::text[])", c.stage.differences(), c.comparison), arrays[0]))
	}
	return steps
}

func unprepared(sql string, args ...[]byte) step {
	return step{want: anyCount, statement: &statement{sql: sql}, arrays: append([][]byte{}, args...)}
}

func appendJSON(json []byte, values []unbottle.Value) []byte {
	json = append(json, '{')
	for place, value := range values {
		if value.Kind == unbottle.Absent {
			continue
		}
		if json[len(json)-1] != '{' {
			json = append(json, ',')
		}
		json = append(strconv.AppendInt(append(json, '"'), int64(place), 10), `":`...)
		if value.Kind == unbottle.Null {
			json = append(json, "null"...)
			continue
		}
		json = append(json, '"')
		plain := 0
		for i := range len(value.Text) {
			if b := value.Text[i]; b < ' ' || b == '"' || b == '\\' {
				const hex = "0123456789abcdef"
				json, plain = append(append(json, value.Text[plain:i]...), '\\', 'u', '0', '0', hex[b>>4], hex[b&15]), i+1
			}
		}
		json = append(append(json, value.Text[plain:]...), '"')
	}
	return append(json, '}')
}

// incomplete begins the complaint about a staged row that lacks a value, or was
// removed more often than put.
const incomplete = "unbottle: incomplete row "

func incompleteError(table unbottle.TableName) error {
	return &unbottle.DataLossError{Topic: "of " + table.String(), Partition: -1, Offset: -1, Reason: "its backfill lacks a row or a value"}
}
