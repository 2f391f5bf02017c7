package cli

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/consumer"
)

func TestStatusShowsAGroupAndASink(t *testing.T) {
	p := newPipeline(t)
	producer := p.stream("")
	apply := p.run("apply TARGET --evolve")
	p.awaitMirror()

	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	c, err := consumer.Open(ctx, consumer.Config{Registry: "kafka://" + p.brokers, Namespace: p.name, Group: "search", Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	left := make(chan struct{})
	go func() {
		defer close(left)
		defer c.Close()
		for _, err := range c.Transactions(ctx) {
			if err != nil {
				return
			}
		}
	}()
	p.eventually("the group to save a position", func() bool { return len(p.status("").Consumers) == 1 })
	for _, c := range p.status("TARGET").Consumers {
		equal(t, c.Name+" running and current", c.Running && c.LagSeconds == 0, true)
	}
	wantShape(t, p.run("status --json SOURCE TARGET").Exits(exitOK).Stdout(), `{backfill_total:{rows:number rows_left:number
		rows_per_second:number seconds_left:null} backfills:[] consumers:[{expired:bool kind:string lag_bytes:number
		lag_seconds:number lsn:string name:string position:string running:bool}] head:string head_time:string joining:[] left_out:[] namespace:string
		producer:{epoch:number host:string pid:number since:string} seeded:bool seeding:bool
		slot:{lag_bytes:number lost:bool name:string retained_bytes:number spare_bytes:null} snapshot_expired:bool
		source:{database:string system_id:string} stalled:[]
		tables:[{lsn:string name:string partitions:number schema:string stale:bool topic:string topic_records:number}]}`)
	wantShape(t, start(t, "namespaces --json --registry kafka://"+p.brokers).Exits(exitOK).Stdout(), `[{brokers:[string] id:string
		marks_topic:string name:string producer:{epoch:number host:string pid:number since:string} requests_topic:string
		schemas_topic:string source:{database:string system_id:string} tables:[{name:string partitions:number schema:string topic:string}]}]`)

	leave()
	<-left
	apply.Stop().Exits(exitOK)
	p.source.Exec(t, "INSERT INTO orders VALUES (2, 'unread')")
	p.run("tail --until " + p.source.LSN(t)).Exits(exitOK)
	s := p.status("TARGET")
	equal(t, "the consumers", len(s.Consumers), 2)
	for i, kind := range []string{"group", "sink"} {
		if c := s.Consumers[i]; c.Kind != kind || c.LagBytes <= 0 || c.LagSeconds <= 0 || c.Expired {
			t.Errorf("a %s that is behind: %+v", kind, c)
		}
	}
	equal(t, "the records of orders", s.Tables[1].TopicRecords+s.Tables[0].TopicRecords, 2)

	watch := p.run("status --watch SOURCE TARGET").Await("producer   pid ")
	producer.Stop().Exits(exitOK)
	watch.Await("NOT RUNNING").Stop().Exits(exitOK, "search", "public.orders", "retains ")
	p.run("status --source "+p.target.URL).Exits(exitFailed, "belongs to database")
	start(t, "status"+strings.Replace(p.where, "test-", "tset-", 1)).Exits(exitFailed, `did you mean "`+p.name)
}
