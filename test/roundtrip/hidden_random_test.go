package roundtrip

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/unbottle/unbottle/producer"
)

// shuffled is a table whose columns are renamed, swapped, dropped and added.
type shuffled struct {
	random  *rand.Rand
	name    string
	columns []string
	secret  map[string]bool
	made    int
}

func (s *shuffled) rename(from, to string) string {
	s.columns[slices.Index(s.columns, from)] = to
	s.secret[to], s.secret[from] = s.secret[from], false
	return fmt.Sprintf("ALTER TABLE %s RENAME %s TO %s;", s.name, from, to)
}

// step returns a migration, and then writes that show every column.
func (s *shuffled) step() (sql string) {
	s.made++
	fresh, pick := fmt.Sprint("c", s.made), s.random.Perm(len(s.columns))
	a, b := s.columns[pick[0]], s.columns[pick[1]]
	switch s.random.IntN(7) {
	case 0:
		sql = s.rename(a, fresh)
	case 1:
		sql = s.rename(a, fresh) + s.rename(b, a) + s.rename(fresh, b)
	case 2:
		if len(s.columns) > 2 {
			s.columns = slices.Delete(s.columns, pick[0], pick[0]+1)
			sql = fmt.Sprintf("ALTER TABLE %s DROP %s;", s.name, a)
		}
	case 3:
		fresh = "ssn" + fresh
		s.secret[fresh] = true
		fallthrough
	case 4:
		s.columns = append(s.columns, fresh)
		sql = fmt.Sprintf("ALTER TABLE %s ADD %s text;", s.name, fresh)
	case 5:
		sql = fmt.Sprintf("ALTER TABLE %s RENAME TO %[1]s%s;", s.name, fresh)
		s.name += fresh
	}
	values := fmt.Sprint(s.made)
	for _, column := range s.columns {
		values += map[bool]string{true: ", 'hush'", false: ", 'shown'"}[s.secret[column]]
	}
	return sql + fmt.Sprintf("INSERT INTO %s (id, %s) VALUES (%s); DELETE FROM %[1]s WHERE id = %[4]d;\n", s.name, strings.Join(s.columns, ", "), values, s.made-2)
}

func TestRandomMigrationsUncoverNoColumn(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			tr := newHidingTrip(t, `
				CREATE TABLE plain (id int PRIMARY KEY, a text, ssn text, b text);
				CREATE TABLE parts (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
				CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (6);
				CREATE TABLE high (ssn text, b text, a text, id int NOT NULL);
				ALTER TABLE parts ATTACH PARTITION high DEFAULT;
				ALTER TABLE plain REPLICA IDENTITY FULL`, "p*.ssn*", "")
			random := rand.New(rand.NewPCG(seed, 0))
			if tr.cfg.AllTables = seed%2 == 0; seed%3 == 0 {
				tr.cfg.OnRewrite = producer.RewriteWarn
			}
			var tables []*shuffled
			for _, name := range []string{"plain", "parts"} {
				tables = append(tables, &shuffled{random: random, name: name, columns: []string{"a", "ssn", "b"}, secret: map[string]bool{"ssn": true}})
			}
			migrate := func() {
				var script strings.Builder
				for range 6 {
					script.WriteString(tables[0].step() + tables[1].step())
				}
				t.Log(script.String())
				tr.source.Exec(t, script.String())
			}
			stop := tr.produce()
			migrate()
			stop()
			migrate()
			tr.produce()
			tr.awaitMarks()
			migrate()
			tr.awaitMarks()
			tr.assertHushed(tr.everyByte())
		})
	}
}
