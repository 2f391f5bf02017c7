package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
)

func TestMarksPrintsAStretchAsJSON(t *testing.T) {
	p := newPipeline(t)
	producer := p.stream("")
	p.source.Exec(t, "INSERT INTO orders VALUES (2, 'second')")
	p.run("tail --until " + p.source.LSN(t)).Exits(exitOK)
	producer.Stop().Exits(exitOK)
	printed := func(flags string) (marks []wire.Mark) {
		for line := range strings.Lines(p.run("marks " + flags).Exits(exitOK).Stdout()) {
			var mark wire.Mark
			require.NoError(t, json.Unmarshal([]byte(line), &mark))
			marks = append(marks, mark)
		}
		return marks
	}
	all := printed("--offset 0 --count 9223372036854775807")
	require.Equal(t, wire.KindOpen, all[0].Kind)
	require.True(t, slices.ContainsFunc(all, func(m wire.Mark) bool {
		return m.Kind == wire.KindStream && len(m.Runs) == 1 && m.Runs[0].Topic == p.name+".public.orders"
	}), "the insert's mark")
	require.Equal(t, all[1:3], printed("--offset 1 --count 2"))
	require.Equal(t, all[len(all)-2:], printed("--count 2"))
	require.Empty(t, printed(fmt.Sprint("--offset ", len(all)+5)))
	p.run("marks --count 0").Exits(exitUsage, "at least 1")
}
