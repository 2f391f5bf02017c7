package unbottle

import (
	"cmp"
	"encoding/json"
	"testing"

	"github.com/unbottle/unbottle/internal/format/position"
)

func positionAt(mark int64, lsn uint64) Position {
	return Position(position.Hide(position.Fields{Namespace: 0xabc, Mark: mark, LSN: lsn}))
}

func TestPositionsOrderByMarkThenLSN(t *testing.T) {
	// A namespace that is seeded again may go back in the WAL.
	ordered := []Position{{}, positionAt(1, 50), positionAt(1, 60), positionAt(2, 60), positionAt(3, 10)}
	for i, p := range ordered {
		for j, q := range ordered {
			if got := p.Compare(q); got != cmp.Compare(i, j) {
				t.Errorf("positions %d and %d compare as %d", i, j, got)
			}
		}
		if p.IsZero() != (i == 0) {
			t.Errorf("position %d: IsZero is %t", i, p.IsZero())
		}
	}
	if got := positionAt(1, 50).LSN(); got != 50 {
		t.Errorf("got LSN %d", got)
	}
}

func TestPositionsSurviveJSON(t *testing.T) {
	want := [...]Position{{}, positionAt(1, 50)}
	text, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got [2]Position
	if err := json.Unmarshal(text, &got); got != want || err != nil {
		t.Errorf("%s gave %v, %v", text, got, err)
	}
	if err := json.Unmarshal([]byte(`["0/32"]`), &got); err == nil {
		t.Error("an LSN passed for a position")
	}
}
