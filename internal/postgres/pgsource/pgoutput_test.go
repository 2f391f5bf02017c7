package pgsource

import (
	"fmt"
	"strings"
	"testing"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// Messages as the protocol's documentation lays them out, and what they say.
var messages = map[string]string{
	"B\x00\x00\x00\x01\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x00\x05\x00\x00\x02\xbc":                                            "begin {1/10 700 946684800000005}",
	"C\x00\x00\x00\x00\x01\x00\x00\x00\x10\x00\x00\x00\x01\x00\x00\x00\x40\x00\x00\x00\x00\x00\x00\x00\x05":                        "commit 1/40",
	"R\x00\x00\x40\x00public\x00a\x00d\x00\x02\x01id\x00\x00\x00\x00\x17\xff\xff\xff\xff\x00v\x00\x00\x00\x04\x13\x00\x00\x00\x09": "relation 16384 public.a false [id] id{23 -1} v{1043 9}",
	"I\x00\x00\x40\x00N\x00\x02t\x00\x00\x00\x011n":                                                                                `I 16384 false none ["1" null]`,
	"I\x00\x00\x40\x00N\x00\x00":                                                `I 16384 false none []`,
	"U\x00\x00\x40\x00N\x00\x02t\x00\x00\x00\x00u":                              `U 16384 false none ["" absent]`,
	"U\x00\x00\x40\x00K\x00\x02t\x00\x00\x00\x011nN\x00\x02t\x00\x00\x00\x012u": `U 16384 true ["1" null] ["2" absent]`,
	"D\x00\x00\x40\x00O\x00\x01t\x00\x00\x00\x011":                              `D 16384 false ["1"] none`,
	"T\x00\x00\x00\x02\x01\x00\x00\x40\x00\x00\x00\x40\x01":                     "truncate [16384 16385]",
}

func describeRow(row []pgtext.Cell) string {
	if row == nil {
		return "none"
	}
	var cells []string
	for _, cell := range row {
		cells = append(cells, map[unbottle.Kind]string{
			unbottle.Absent: "absent", unbottle.Null: "null", unbottle.Present: fmt.Sprintf("%q", cell.Text),
		}[cell.Kind])
	}
	return "[" + strings.Join(cells, " ") + "]"
}

func describe(m *Message) string {
	switch m.Kind {
	case Begin:
		return fmt.Sprint("begin ", m.Commit)
	case Commit:
		return fmt.Sprint("commit ", m.End)
	case Truncate:
		return fmt.Sprint("truncate ", m.OIDs)
	case Describe:
		text := fmt.Sprintf("relation %d %s %t %v", m.Relation.OID, m.Relation.Name, m.Relation.FullIdentity, m.Relation.Key)
		for _, column := range m.Relation.Columns {
			text += fmt.Sprintf(" %s%v", column.Name, column.Type)
		}
		return text
	}
	return fmt.Sprintf("%c %d %t %s %s", m.Kind, m.OID, m.KeyOnly, describeRow(m.Old), describeRow(m.New))
}

func TestMessagesAreReadWholeOrRefused(t *testing.T) {
	var m Message
	for data, want := range messages {
		if err := m.parse([]byte(data)); err != nil || describe(&m) != want {
			t.Errorf("%q reads as %s (%v), want %s", data, describe(&m), err, want)
		}
		for cut := range len(data) {
			if m.parse([]byte(data[:cut])) == nil {
				t.Errorf("%q is accepted, though cut short", data[:cut])
			}
		}
		if m.parse([]byte(data+"x")) == nil {
			t.Errorf("%q is accepted with a byte too many", data)
		}
	}
}

func FuzzMessage(f *testing.F) {
	for data := range messages {
		f.Add([]byte(data))
	}
	f.Add([]byte("T\xff\xff\xff\xff\x00"))
	f.Add([]byte("I\x00\x00\x40\x00N\xff\xfft\x7f\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m Message
		_ = m.parse(data)
		items := len(m.cells[0]) + len(m.cells[1]) + len(m.OIDs)
		if m.Relation != nil {
			items += len(m.Relation.Columns)
		}
		if items > len(data) {
			t.Fatalf("%d bytes made %d items", len(data), items)
		}
	})
}
