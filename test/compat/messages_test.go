//go:build upgrade

package compat

import (
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

func releasedStopsAtMessages(t *testing.T, released command.Main) {
	s := newSite(t, testenv.Namespace(t), testenv.FakeKafka(t).ListenAddrs())
	s.source.Exec(t, shopSchema)
	s.run(released, "produce SOURCE").Await("msg=streaming").Stop().Exits(exitOK)
	producer := s.run(current, "produce SOURCE --messages a").Await("msg=streaming")
	tail := s.run(released, "tail").Await("first")
	s.source.Exec(t, "SELECT pg_logical_emit_message(true, 'a', 'b')")
	tail.Exits(exitFailed, upgrade).Omits("pg_logical")
	producer.Stop().Exits(exitOK)
	s.run(released, "produce SOURCE").Exits(exitFailed, upgrade)
}
