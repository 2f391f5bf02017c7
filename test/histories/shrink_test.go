package histories

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// shrink leaves out rounds, then episodes, then single actions, for as long as the
// symptom stays. When ctx ends it returns the shortest failure so far.
func shrink(ctx context.Context, failed outcome, runAll func([]history) []outcome) outcome {
	same := func(o outcome) bool { return o.failure != nil && o.failure.symptom == failed.failure.symptom }
	for level, part := range []func(int, action) int{
		func(_ int, a action) int { return a.round },
		func(_ int, a action) int { return a.episode },
		func(index int, _ action) int { return index },
	} {
		h := failed.ran
		without := func(parts ...int) history {
			return h.without(func(i int, a action) bool { return slices.Contains(parts, part(i, a)) })
		}
		var parts []int
		var candidates []history
		for i, a := range h.actions {
			// Without these a failure may become a race, so they go only with their round.
			pauses := a.kind == stopProducer || a.kind == holdProducer || a.kind == startProducer
			if p := part(i, a); !slices.Contains(parts, p) && (level == 0 || !pauses) {
				parts = append(parts, p)
				candidates = append(candidates, without(p))
			}
		}
		if ctx.Err() != nil {
			break
		}
		var needless []int
		for i, o := range runAll(candidates) {
			if same(o) {
				needless = append(needless, parts[i])
			}
		}

		// Parts that are needless alone mostly are so together. If not, try by halves.
		var dropped []int
		var drop func(parts []int)
		drop = func(parts []int) {
			if len(parts) == 0 || ctx.Err() != nil {
				return
			}
			if o := runAll([]history{without(slices.Concat(dropped, parts)...)})[0]; same(o) {
				dropped = append(dropped, parts...)
				failed = o
			} else if len(parts) > 1 {
				drop(parts[:len(parts)/2])
				drop(parts[len(parts)/2:])
			}
		}
		drop(needless)
	}
	return failed
}

func TestShrinkKeepsWhatTheSymptomNeeds(t *testing.T) {
	var h history
	for i, text := range strings.Fields("x cause x either other x x x either x effect x") {
		h.actions = append(h.actions, action{text: text, round: i / 4, episode: i / 2})
	}
	runAll := func(histories []history) (outcomes []outcome) {
		for _, h := range histories {
			o := outcome{ran: h}
			for _, a := range h.actions {
				o.script = append(o.script, a.text)
			}
			has := func(text string) bool { return slices.Contains(o.script, text) }
			if has("cause") && has("either") && has("effect") {
				o.failure = &failure{symptom: wrongRows}
			} else if has("other") {
				o.failure = &failure{symptom: stopped}
			}
			outcomes = append(outcomes, o)
		}
		return outcomes
	}
	require.Equal(t, []string{"cause", "either", "effect"}, shrink(t.Context(), runAll([]history{h})[0], runAll).script)
}
