package consumer_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// BenchmarkReassembly reads small transactions, beside a client that only
// fetches the same records. The broker shares the process, and so the figures.
func BenchmarkReassembly(b *testing.B) {
	const marks, perMark, records = 20, 2000, 20 * 2000 * 4
	l := newLog(b)
	for range marks {
		for i := range perMark {
			l.commit(ins("a", i), ins("b", i), ins("a", i+1), ins("b", i+2))
		}
		l.mark()
	}
	measure := func(name string, readAll func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				readAll(b)
			}
			b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
		})
	}
	c := l.consumer(consumer.Config{})
	measure("transactions", func(b *testing.B) {
		for txn, err := range c.Follow(b.Context(), unbottle.Position{}) {
			if err != nil {
				b.Fatal(err)
			}
			if txn.Position.LSN() == l.lsn {
				break
			}
		}
	})
	measure("bare", func(b *testing.B) {
		client, err := kgo.NewClient(kgo.SeedBrokers(l.cluster.ListenAddrs()...), kgo.ConsumeTopics(l.topicOf("a"), l.topicOf("b")))
		require.NoError(b, err)
		defer client.Close()
		for read := 0; read < records; {
			fetches := client.PollFetches(b.Context())
			require.NoError(b, fetches.Err())
			read += fetches.NumRecords()
		}
	})
}

// BenchmarkSmallMarks reads the changes of a backlog that has a mark for each
// transaction, as a stream that was never busy leaves it.
func BenchmarkSmallMarks(b *testing.B) {
	const marks = 3000
	l := newLog(b)
	for i := range marks {
		l.commit(ins("a", i), ins("b", i), ins("a", i+1), ins("b", i+2)).mark()
	}
	c := l.consumer(consumer.Config{})
	b.ReportAllocs()
	for b.Loop() {
		for txn, err := range c.Follow(b.Context(), unbottle.Position{}) {
			require.NoError(b, err)
			for _, err := range txn.Changes() {
				if err != nil {
					b.Fatal(err)
				}
			}
			if txn.Position.LSN() == l.lsn {
				break
			}
		}
	}
	b.ReportMetric(float64(b.N*marks)/b.Elapsed().Seconds(), "marks/s")
}
