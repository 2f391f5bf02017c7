package compat

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

const shopSchema = "CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (1, 'first')"

// stoppedSite has published and mirrored one table.
func stoppedSite(t *testing.T) *site {
	t.Parallel()
	s := newSite(t, testenv.Namespace(t), testenv.FakeKafka(t).ListenAddrs())
	s.source.Exec(t, shopSchema)
	producer := s.run(current, "produce SOURCE").Await("msg=streaming")
	s.run(current, "apply TARGET --evolve --until "+s.source.LSN(t)).Exits(exitOK)
	producer.Stop().Exits(exitOK)
	return s
}

// appendEditedMark appends the mark with which a producer would open, but with one text replaced.
func (s *site) appendEditedMark(text, replacement string) {
	marks, topic := s.marks(), wire.MarksTopic(s.name)
	last, at := marks[len(marks)-1], s.end(topic)
	open := wire.Mark{
		Version: last.Version, Kind: wire.KindOpen, At: at, Epoch: at, StateAt: at, Previous: last.At, BaseAt: last.BaseAt, Namespace: last.Namespace,
		From: last.To, To: last.To, Last: last.Last, Time: last.Time,
	}
	for _, mark := range marks {
		if mark.State != nil {
			open.State = mark.State
		}
	}
	key, value, err := open.Encode()
	require.NoError(s.t, err)
	require.Contains(s.t, string(value), text)
	_, err = s.kafka.Append(s.t.Context(), topic, key, bytes.Replace(value, []byte(text), []byte(replacement), 1))
	require.NoError(s.t, err)
}

// traces lists what a reseeding, a skip or a drop would change.
func (s *site) traces() []any {
	return []any{
		s.end(wire.MarksTopic(s.name)),
		s.source.Query(s.t, "SELECT slot_name FROM pg_replication_slots WHERE database = current_database(); SELECT oid FROM pg_publication"),
		rows(s.t, s.target),
	}
}

func TestANewerMarkStopsEveryCommand(t *testing.T) {
	for name, edit := range map[string][2]string{
		"version": {`"version":4`, `"version":1000`},
		"kind":    {`"version":4`, `"version":1,"kind":"unheard-of"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := stoppedSite(t)
			running := s.run(current, "apply TARGET --resnapshot")
			testenv.Eventually(t, command.Patience, "the sink to run", func() bool {
				return strings.Contains(s.run(current, "status TARGET --json").Exits(exitOK).Stdout(), `"running":true`)
			})
			s.appendEditedMark(edit[0], edit[1])
			before := s.traces()
			running.Exits(exitFailed, upgrade).Omits("data loss")
			for _, line := range []string{
				"tail", "apply TARGET --resnapshot", "produce SOURCE", "produce SOURCE --reseed", "status", "snapshot", "prune SOURCE --yes", "drop SOURCE --yes",
			} {
				s.run(current, line).Exits(exitFailed, upgrade, wire.MarksTopic(s.name)).Omits("data loss")
			}
			s.run(current, "doctor SOURCE").Exits(exitFound, upgrade).Omits("data loss")
			require.Equal(t, before, s.traces())
		})
	}
}

func TestANewerStateStopsOnlyProducers(t *testing.T) {
	s := stoppedSite(t)
	s.appendEditedMark(`"storage":{`, `"storage":{"added":1,`)
	s.run(current, "tail").Await("note=first")
	s.run(current, "status").Exits(exitOK)
	s.run(current, "doctor").Exits(exitOK)
	s.run(current, "doctor SOURCE").Exits(exitFound, upgrade)

	// Nor may a reason to reseed get past it.
	s.source.Exec(t, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
	before := s.traces()
	for _, line := range []string{"produce SOURCE", "produce SOURCE --reseed"} {
		s.run(current, line).Exits(exitFailed, upgrade, `"added"`)
	}
	require.Equal(t, before, s.traces())
}

func TestDropLeavesANamespaceWithANewerSchema(t *testing.T) {
	s := stoppedSite(t)
	_, err := s.kafka.Append(t.Context(), wire.SchemasTopic(s.name), wire.SingleObjectPrefix(1), []byte(`{"unbottle":{"version":1000}}`))
	require.NoError(t, err)
	before := s.traces()
	s.run(current, "drop SOURCE --yes").Exits(exitFailed, upgrade)
	require.Equal(t, before, s.traces())
}

func TestANewerRequestIsNotPassedOver(t *testing.T) {
	s := stoppedSite(t)
	_, err := s.kafka.Append(t.Context(), wire.RequestsTopic(s.name), nil, []byte(`{"version":1000}`))
	require.NoError(t, err)
	s.run(current, "doctor SOURCE").Exits(exitFound, upgrade, wire.RequestsTopic(s.name))
	s.run(current, "produce SOURCE --reseed").Exits(exitFailed, upgrade, wire.RequestsTopic(s.name))
}
