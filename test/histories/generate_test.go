package histories

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
)

const rounds = 3

// generator keeps no model of the database. It draws names from small pools, so
// that they often exist, and are often reused.
type generator struct {
	*rand.Rand
	history
	major int

	round, episode, transaction int
	// together keeps the episode in one transaction, and current has the producer
	// catch up after each.
	together, current bool
	rows              int
	// userTypes are those that the schema's columns began with, by table.
	userTypes [][2]string
}

func newGenerator(seed uint64, major int) *generator {
	return &generator{Rand: rand.New(rand.NewPCG(seed, 0)), major: major}
}

// generate returns the same history for the same seed and major version of Postgres.
func generate(seed uint64, major int, ddl bool) history {
	g := newGenerator(seed, major)
	g.seed, g.counted = seed, g.chance(40)
	g.publication = pick(g, ownList, ownList, ownList, ownAllTables, givenAllTables, givenTables, givenSchemas, givenParts)
	if major < 15 && (g.publication == givenSchemas || g.publication == givenParts) {
		g.publication = givenTables
	}
	if ddl {
		g.ddl, g.copies = true, g.chance(25)
		g.publication = pick(g, ownList, ownList, ownList, ownAllTables, givenAllTables)
	}
	g.schema()
	for range rounds {
		g.nextRound()
	}
	return g.history
}

func (g *generator) nextRound() {
	g.round++
	g.episode++
	g.together, g.current = false, false
	episodes := 2
	if g.ddl && g.round == 1 && g.chance(40) {
		g.direct(startProducer)
	}
	pace := pick(g, "current", "racing", "held", "stopped", "stopped")
	if g.ddl && g.chance(45) {
		g.transaction++
		g.add(askSnapshot, pick(g, "", "", "", "t1", "t2", "t3", "p"))
		pace = pick(g, pace, "racing")
	}
	if g.has(startProducer) && g.round == 1 && pace == "current" {
		pace = "racing"
	}
	switch pace {
	case "current":
		g.current, episodes = true, 1 // each commit takes a second
	case "held":
		g.direct(holdProducer)
	case "stopped":
		g.direct(stopProducer)
	}
	for range episodes {
		g.episode++
		g.transaction++
		g.together = g.chance(35)
		if g.ddl && g.chance(20) {
			g.objectEpisode()
			continue
		}
		pick(g, g.columnEpisode, g.columnEpisode, g.columnEpisode, g.tableEpisode, g.tableEpisode,
			g.partitionEpisode, g.partitionEpisode, g.typeEpisode, g.membershipEpisode)()
	}
	g.episode++
	g.direct(catchUp)
}

var (
	fixedTypes    = []string{"int", "int", "bigint", "timestamp", "float8"}
	variableTypes = []string{"text", "text", "text", "varchar(20)", "numeric(10,2)", "int[]", "jsonb", "char(12)"}
	userTypes     = []string{"mood", "mood[]", "pair", "pair[]", "amount", "feeling", "feeling[]", "moods", "t3"}
)

func (g *generator) bystanders(partitioned string) {
	g.fixture = fmt.Sprintf(`CREATE SCHEMA s; CREATE SCHEMA bystander;
CREATE TABLE bystander.plain (id int PRIMARY KEY, a %s, b int);
CREATE TABLE bystander.parted (id int PRIMARY KEY, a %[1]s, b int) PARTITION BY RANGE (id);
CREATE TABLE bystander.part PARTITION OF bystander.parted DEFAULT;
INSERT INTO bystander.plain VALUES (1, '2', 3); INSERT INTO bystander.parted VALUES (1, '2', 3);
`, partitioned)
	if g.counted {
		g.fixture += "CREATE TABLE bystander.counter (n int PRIMARY KEY); INSERT INTO bystander.counter VALUES (0);\n"
	}
	g.fixture += g.createPublication()
}

func (g *generator) schema() {
	partitioned := pick(g, "text", "text", "int")
	g.bystanders(partitioned)
	g.add(statement, "CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad')")
	g.add(statement, "CREATE TYPE pair AS (x int, m mood)")
	g.add(statement, "CREATE DOMAIN amount AS int; CREATE DOMAIN feeling AS mood; CREATE TYPE moods AS RANGE (subtype = mood)")
	for _, table := range []string{"t3", "t2", "t1"} {
		g.episode++
		columns := g.columns()
		if table == "t1" || table == "t2" && g.chance(40) {
			used := pick(g, userTypes...)
			g.userTypes = append(g.userTypes, [2]string{table, used})
			columns += ", u " + used
		}
		g.add(statement, "CREATE TABLE "+table+" ("+columns+")")
		g.fill(table, table, table)
	}

	g.episode++
	g.add(statement, fmt.Sprintf("CREATE TABLE p (id int%s, a %s, b int) PARTITION BY RANGE (id)", g.key(), partitioned))
	g.add(statement, "CREATE TABLE p1 PARTITION OF p "+bounds["p1"])
	g.add(statement, pick(g, "CREATE TABLE p2 PARTITION OF p "+bounds["p2"],
		"CREATE TABLE p2 (b int, a "+partitioned+", id int NOT NULL); ALTER TABLE p ATTACH PARTITION p2 "+bounds["p2"],
		"CREATE TABLE p2 PARTITION OF p "+bounds["p2"]+" PARTITION BY RANGE (id); CREATE TABLE p21 PARTITION OF p2 DEFAULT"))
	g.fill("p", "p1", "p1", "p2", "p2")
}

// fill gives a new table its first rows, and lists it if the publication needs that.
func (g *generator) fill(table string, rowsInto ...string) {
	for _, into := range rowsInto {
		g.add(write, g.writeTo(into, "insert"))
	}
	if g.publication == givenTables || g.publication == givenParts {
		g.add(statement, "ALTER PUBLICATION given ADD TABLE "+g.listed(table))
	}
}

func (g *generator) createPublication() string {
	if g.publication == ownList {
		return ""
	}
	members := "ALL TABLES"
	switch g.publication {
	case givenSchemas:
		members = "TABLES IN SCHEMA public, bystander"
	case givenTables, givenParts:
		members = "TABLE bystander.plain, bystander.parted"
		if g.counted {
			members += ", bystander.counter"
		}
	}
	options := fmt.Sprint("publish_via_partition_root = ", g.chance(40) && g.publication.given() && !g.ddl)
	if g.major >= 18 {
		options += ", publish_generated_columns = stored"
	}
	return fmt.Sprintf("CREATE PUBLICATION %s FOR %s WITH (%s);\n", g.publication.name(), members, options)
}

// listed is a table as a publication's list would name it.
func (g *generator) listed(table string) string {
	switch {
	case g.publication != givenParts:
		return table
	case strings.HasPrefix(table, "p"):
		return table + g.expand("{| WHERE (id % 2 = 0)}")
	}
	return table + g.expand("{| (id, a)| (id, a, b)}{| WHERE (id % 2 = 0)| WHERE (id % 3 > 0)}")
}

func (g *generator) columns() string {
	if g.chance(25) { // no TOAST table
		return fmt.Sprintf("id int%s, a %s, b %s", g.key(), pick(g, fixedTypes...), pick(g, fixedTypes...))
	}
	return fmt.Sprintf("id int%s, a %s, b %s", g.key(), pick(g, variableTypes...),
		pick(g, "int", "int", "text", "timestamp", "int GENERATED ALWAYS AS (id * 2) STORED"))
}

func (g *generator) key() string {
	if g.chance(15) {
		return " NOT NULL"
	}
	return " PRIMARY KEY"
}

// bounds divide the ids among p's partitions. Other tables' ids fit p3's.
var bounds = map[string]string{
	"p1": "FOR VALUES FROM (0) TO (1000)", "p2": "FOR VALUES FROM (1000) TO (2000)", "p3": "FOR VALUES FROM (2000) TO (3000)",
}

func (g *generator) writeTo(table, how string) string {
	g.rows++
	id := g.rows
	switch table {
	case "p":
		id += 1000 * g.IntN(2)
	case "p1":
	case "p2", "p21":
		id += 1000
	default:
		id += 2000
	}
	return fmt.Sprintf("SELECT harness.write('%s', '%s', %d, %t)", how, table, id, g.chance(12))
}

// maybeWrite mostly writes to a table, and sometimes leaves it quiet.
func (g *generator) maybeWrite(table string) {
	if g.chance(75) {
		g.add(write, g.writeTo(table, pick(g, "insert", "insert", "insert", "insert", "update", "update", "update one", "rekey", "delete")))
	}
}

// step adds the statements of a template, which " ; " separates. names are pairs
// of a placeholder and its value.
func (g *generator) step(template string, names ...string) {
	if strings.HasPrefix(template, "SAVEPOINT") && !g.together {
		g.transaction++
		g.together = true
	}
	for sql := range strings.SplitSeq(strings.NewReplacer(names...).Replace(g.expand(template)), " ; ") {
		if table, isWrite := strings.CutPrefix(sql, "write "); isWrite {
			g.maybeWrite(table)
		} else if strings.HasPrefix(sql, "VACUUM") || strings.HasSuffix(sql, "CONCURRENTLY") {
			g.transaction++
			g.add(standalone, sql)
			g.transaction++
		} else {
			g.add(statement, sql)
		}
	}
	if g.current && !g.together {
		g.direct(catchUp)
	}
}

func (g *generator) add(kind actionKind, text string) {
	if !g.together {
		g.transaction++
	}
	g.actions = append(g.actions, action{kind, text, g.round, g.episode, g.transaction})
}

func (g *generator) direct(kind actionKind) {
	if kind == catchUp && g.actions[len(g.actions)-1].kind == catchUp {
		return
	}
	g.transaction++
	g.add(kind, "")
	g.transaction++
}

var alternatives = regexp.MustCompile(`\{[^{}]*\}`)

// expand replaces each {this|that} with one of its alternatives.
func (g *generator) expand(template string) string {
	return alternatives.ReplaceAllStringFunc(template, func(group string) string {
		return pick(g, strings.Split(group[1:len(group)-1], "|")...)
	})
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }
