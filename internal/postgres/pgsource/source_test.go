package pgsource

import (
	"strings"
	"testing"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSlotNamesFitAndDiffer(t *testing.T) {
	if got := SlotName("my-shop", "0123456789abcdef", 7); got != "unbottle_my_shop_01234567_7" {
		t.Errorf("the slot is named %s", got)
	}
	long := strings.Repeat("n", 99)
	a, b := SlotName(long+"a", "ffffffffffffffff", 999_999_999_999), SlotName(long+"b", "ffffffffffffffff", 999_999_999_999)
	if len(a) > 63 || a == b {
		t.Errorf("long namespaces get %s and %s", a, b)
	}
}

func TestHistoryContains(t *testing.T) {
	h := History{Timeline: 3, End: 500, Forks: map[uint32]unbottle.LSN{1: 100}}
	for _, c := range []struct {
		timeline uint32
		lsn      unbottle.LSN
		want     bool
	}{{3, 500, true}, {3, 501, false}, {1, 100, true}, {1, 101, false}, {2, 50, false}, {4, 50, false}} {
		if err := h.Contains(c.timeline, c.lsn); (err == nil) != c.want {
			t.Errorf("timeline %d at %s: %v", c.timeline, c.lsn, err)
		}
	}
}
