package pgdump

import (
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/postgres/sqltext"
)

// Entry is one statement of a dump, and the object that it is for.
type Entry struct {
	// Type is pg_dump's word, such as TABLE or FK CONSTRAINT. Schema is "-" for none.
	Type, Schema, Name string
	sqltext.Statement
	// AccessMethod is the default for the table that it may make.
	AccessMethod string
	// AfterRows is set if it is best run once the rows are loaded.
	AfterRows bool
}

var (
	headerPattern   = regexp.MustCompile(`(?m)^-- (?:Data for )?Name: (.*); Type: ([A-Z ]+); Schema: (.*?); Owner: `)
	restrictPattern = regexp.MustCompile(`(?m)^\\restrict (\w+)$`)

	// The first entry of such a type ends what the rows need.
	afterRows = []string{
		"CONSTRAINT", "CHECK CONSTRAINT", "FK CONSTRAINT", "INDEX", "INDEX ATTACH", "STATISTICS", "RULE", "TRIGGER", "POLICY", "ROW SECURITY",
		"MATERIALIZED VIEW DATA",
	}
)

// Parse cuts up a plain dump, and leaves out what only sets up the session.
func Parse(dump string) (entries []Entry) {
	if key := restrictPattern.FindStringSubmatch(dump); key != nil { // a command of psql's
		dump = strings.NewReplacer(key[0], "", `\unrestrict `+key[1], "").Replace(dump)
	}
	var entry Entry
	for statement := range (sqltext.Lexer{}).Split(dump) {
		for _, header := range headerPattern.FindAllStringSubmatch(statement.Before, -1) {
			entry.Name, entry.Type, entry.Schema = header[1], header[2], header[3]
			entry.AfterRows = entry.AfterRows || slices.Contains(afterRows, entry.Type)
		}
		switch first := statement.First(4); {
		case first.Starts("SET", "default_table_access_method"):
			entry.AccessMethod = first.At(3).Name()
		case entry.Type != "" && !first.At(0).Is("SET", "RESET"):
			entry.Statement = statement
			entry.Before = ""
			entries = append(entries, entry)
		}
	}
	return entries
}

// Local reports whether it is for an event trigger or a user mapping, which stay where they are.
func (e Entry) Local() bool {
	return e.Type == "USER MAPPING" || e.Type == "EVENT TRIGGER" || e.Schema == "-" && strings.HasPrefix(e.Name, "EVENT TRIGGER ")
}
