package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAnUnknownErrorStopsTheProducerAndLosesNothing(t *testing.T) {
	p := newPipeline(t)
	producer := p.stream("")
	fault := p.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: p.name + ".public.orders", Err: kerr.UnknownServerError, Count: -1})
	p.source.Exec(t, "INSERT INTO orders VALUES (2, 'second')")
	producer.Exits(exitFailed, "public.orders", "UNKNOWN_SERVER_ERROR", "gave up after 5 tries", "start again")

	fault.Remove()
	p.stream("")
	p.run("apply TARGET --evolve --until " + p.source.LSN(t)).Exits(exitOK)
	require.Equal(t, "2", p.target.Query(t, "SELECT count(*) FROM orders"))
}
