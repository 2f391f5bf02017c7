package pgcatalog

import (
	"testing"

	"github.com/unbottle/unbottle"
)

func TestSelection(t *testing.T) {
	s, err := ParseSelection([]string{"Orders", "audit.log_??", `"My App".*`, "*.events", "a+b"}, []string{`"My App".tmp*`})
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{
		"orders": true, "other.orders": false, `"Orders"`: false, "orders2": false,
		"audit.log_01": true, "audit.log_1": false,
		`"My App"."x.y"`: true, `"My App".tmp_1`: false,
		"any.events": true, "unbottle.events": false,
		"a+b": true, "aab": false,
	} {
		name, err := unbottle.ParseTableName(text)
		if err != nil || s.Matches(name) != want {
			t.Errorf("%s: chosen is %t (%v)", text, !want, err)
		}
	}
	if _, err := ParseSelection([]string{"a.b.c"}, nil); err == nil {
		t.Error("a name of three parts is accepted")
	}
}
