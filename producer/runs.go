package producer

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// runs collects where a mark's records landed.
type runs struct {
	list []wire.Run
	last map[kafkaio.Partition]int // each partition's newest run
}

// add takes a partition's records in the order in which they were written.
func (r *runs) add(record *kgo.Record, truncates bool) {
	partition := kafkaio.Partition{Topic: record.Topic, Number: record.Partition}
	i, ok := r.last[partition]
	if !ok || r.list[i].Last+1 != record.Offset {
		if r.last == nil {
			r.last = map[kafkaio.Partition]int{}
		}
		i, r.last[partition] = len(r.list), len(r.list)
		r.list = append(r.list, wire.Run{Topic: record.Topic, Partition: record.Partition, First: record.Offset})
	}
	run := &r.list[i]
	run.Last, run.Records, run.Bytes = record.Offset, run.Records+1, run.Bytes+int64(len(record.Key)+len(record.Value))
	run.Truncates = run.Truncates || truncates
}
