package extsort

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEntriesComeSortedWhateverTheMemory(t *testing.T) {
	for _, memory := range []int64{1, 1000, 100 << 10, 10 << 20} {
		random := rand.New(rand.NewPCG(uint64(memory), 0))
		sorter := New(memory, t.TempDir())
		var want, got []string
		for i := range 500 {
			want = append(want, strings.Repeat(strconv.Itoa(random.IntN(300)), []int{0, 1, 2, 20_000}[min(i%50, 3)%(1+i%4)]))
			require.NoError(t, sorter.Add([]byte(want[i])))
		}
		require.NoError(t, sorter.Each(func(entry []byte) error {
			got = append(got, string(entry))
			return nil
		}))
		sorter.Close()
		slices.Sort(want)
		require.Equal(t, want, got)
	}
}

func TestTheDiskIsNeededOnlyPastTheMemory(t *testing.T) {
	sorter := New(100, filepath.Join(t.TempDir(), "missing"))
	require.NoError(t, sorter.Add(make([]byte, 50)))
	require.ErrorContains(t, sorter.Add(make([]byte, 50)), "choose another spill directory")
}
