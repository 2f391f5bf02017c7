package regwriter_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/registry"
)

func TestAProducerThatIsStoppedWhileItRegistersIsWithdrawn(t *testing.T) {
	cluster := testenv.FakeKafka(t)
	cfg := registry.Config{Address: "kafka://" + cluster.ListenAddrs()[0]}
	d, ns := writer(t, cfg), shop("shop", 1)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	landing := make(chan struct{})
	cluster.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.DropControl()
		stop()
		cluster.SleepControl(func() { time.Sleep(300 * time.Millisecond) })
		close(landing)
		return nil, nil, false
	})
	require.NoError(t, d.Publish(ctx, ns, false))
	d.Withdraw(ns)
	<-landing
	wantRegistered(t, reader(t, cfg), stopped(ns))
}
