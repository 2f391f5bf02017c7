package consumer_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

const marksTopic = namespace + "._marks"

func (l *testLog) trim(topic string, partition int32, before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, before, -1)
	deleted, err := kadm.NewClient(l.client.Client).DeleteRecords(l.t.Context(), offsets)
	require.NoError(l.t, errors.Join(err, deleted.Error()))
}

func wantLoss(t *testing.T, err error, topic string, partition int32, offset int64) {
	t.Helper()
	loss, ok := errors.AsType[*unbottle.DataLossError](err)
	if !ok || loss.Topic != topic || loss.Partition != partition || loss.Offset != offset || retry.Transient(err) {
		t.Errorf("got %v, want a loss for good in %s, partition %d, at %d", err, topic, partition, offset)
	}
}

// Each fault strikes a transaction of a2 and then b2 and b5, which are the
// first two records of b's partition 2.
func TestLossStopsAfterWhatIsSound(t *testing.T) {
	tests := []struct {
		name, want string
		offset     int64
		fault      func(l *testLog)
	}{
		{"retention", "removed the records", 0, func(l *testLog) {
			l.mark()
			l.trim(l.topicOf("b"), 2, 1)
		}},
		{"truncated partition", "ends at offset 2", 2, func(l *testLog) {
			runs := l.flush()
			runs[1].Last, runs[1].Records = 2, 3
			l.append(&wire.Mark{Kind: wire.KindStream, Runs: runs})
		}},
		{"compaction", "compacted", 0, func(l *testLog) {
			l.pending[1].Key, l.pending[2].Key = []byte("k"), []byte("k")
			l.mark()
			require.NoError(l.t, l.client.ProduceSync(l.t.Context(), &kgo.Record{Topic: l.topicOf("b"), Partition: 2, Key: []byte("z")}).FirstErr())
			_, err := kadm.NewClient(l.client.Client).AlterTopicConfigs(l.t.Context(),
				[]kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, l.topicOf("b"))
			require.NoError(l.t, err)
			l.cluster.Compact()
		}},
		{"short count", "has 1 of 2 changes to public.b", 0, func(l *testLog) {
			l.pending = []*kgo.Record{l.pending[1]}
			l.mark()
		}},
		{"repeated record", "change 1 twice", 1, func(l *testLog) {
			l.pending[2].Value = l.pending[1].Value
			l.mark()
		}},
		{"stranger's record", "malformed", 1, func(l *testLog) {
			l.pending[2].Value = []byte("hello")
			l.mark()
		}},
		{"unknown schema", "is missing", 1, func(l *testLog) {
			l.pending[2].Value[5]++
			l.mark()
		}},
		{"other epoch", "of epoch 1", 1, func(l *testLog) {
			l.pending[2].Value[10] = 2
			l.mark()
		}},
		{"recreated topic", "ends at offset 0", 0, func(l *testLog) {
			l.mark()
			require.NoError(l.t, l.client.DeleteTopics(l.t.Context(), l.topicOf("b")))
			l.topic(l.topicOf("b"), 3)
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			l := newLog(t)
			l.commit(ins("a", 3)).mark()
			test.fault(l.commit(ins("a", 2), ins("b", 2), ins("b", 5)))
			l.commit(ins("a", 4)).mark()
			c := l.consumer(consumer.Config{Resnapshot: true}) // there is none to go to
			r := read(t, c.Transactions(bounded(t)))
			r.expect(firstSnapshot, "100 +a3")
			err := r.fails(test.want)
			wantLoss(t, err, l.topicOf("b"), 2, test.offset)
			if expired := errors.Is(err, unbottle.ErrPositionExpired); expired != (test.name == "retention") {
				t.Errorf("expired is %v for %v", expired, err)
			}
			if waited := c.Wait(bounded(t), l.lsn); !errors.Is(waited, err) {
				t.Errorf("Wait returned %v", waited)
			}
		})
	}
}

func TestIgnoredErrorOfChangesStillStops(t *testing.T) {
	for want, fault := range map[string]func(*testLog){
		"has 1 of 2 rows": func(l *testLog) {
			l.snapshot([]string{"b"}, func(s *wire.Snapshot) { s.Tables[0].Rows++ }, ins("b", 1))
		},
		"removed the records": func(l *testLog) {
			l.snapshot([]string{"b"}, nil, ins("b", 1))
			l.trim(l.topicOf("b"), 1, 1)
		},
		"is damaged": func(l *testLog) {
			record := l.commit(ins("b", 1)).pending[0]
			record.Value = slices.Clip(record.Value[:len(record.Value)-2])
			l.mark()
		},
	} {
		l := newLog(t)
		fault(l)
		l.commit(ins("a", 2)).mark()
		c := l.consumer(consumer.Config{})
		r := read(t, c.Transactions(bounded(t)))
		handled := r.expect(firstSnapshot).Position
		txn, err, _ := r.next()
		require.NoError(t, err)
		if _, err = describe(txn); !errors.Is(r.fails(want), err) || c.Position() != handled {
			t.Errorf("the changes ended in %v, and the position is at %s", err, c.Position().LSN())
		}
	}
}

func TestExpiredPosition(t *testing.T) {
	for _, topic := range []string{marksTopic, namespace + ".public.a"} {
		l := newLog(t)
		start := consumer.FromPosition(l.read(consumer.Config{}).expect(firstSnapshot).Position)
		l.commit(ins("a", 3), ins("a", 6)).mark()
		l.snapshot([]string{"a", "b"}, restated, ins("a", 1))
		l.commit(ins("b", 1)).mark()
		l.trim(topic, 0, 2)
		if err := l.read(consumer.Config{Start: start}).fails(topic); !errors.Is(err, unbottle.ErrPositionExpired) {
			t.Errorf("got %v", err)
		}
		l.read(consumer.Config{Start: start, Resnapshot: true}).expect("110 replaces:a replaces:b !a !b +a1", "110 +b1")
	}
}

func TestEmptiedLogOfMarks(t *testing.T) {
	l := newLog(t)
	c := l.consumer(consumer.Config{})
	l.trim(marksTopic, 0, 2)
	wantLoss(t, read(t, c.Transactions(bounded(t))).fails("emptied"), marksTopic, 0, 2)
}

func TestBrokenChain(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2)).mark()
	l.writer.Last().To++ // so the next mark does not start where this one ends
	l.commit(ins("a", 3)).mark()
	r := l.read(consumer.Config{})
	r.expect(firstSnapshot, "100 +a2")
	wantLoss(t, r.fails("chain of marks is broken"), marksTopic, 0, 3)
}

func TestNamespaceMadeAnew(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	strict, lenient := l.read(consumer.Config{}), l.read(consumer.Config{Resnapshot: true})
	old := strict.expect(firstSnapshot).Position
	lenient.expect(firstSnapshot)
	l.commit(ins("a", 2)).mark()
	strict.expect("100 +a2")
	lenient.expect("100 +a2")
	l.drop()
	l.create(2)
	l.snapshot([]string{"c"}, nil, ins("c", 1))

	if err := strict.fails("made anew"); !errors.Is(err, unbottle.ErrNamespaceGone) {
		t.Errorf("got %v", err)
	}
	lenient.expect("100 replaces:c !c +c1")
	if err := l.read(consumer.Config{Start: consumer.FromPosition(old)}).fails("the id"); !errors.Is(err, unbottle.ErrPositionMismatch) {
		t.Errorf("got %v", err)
	}
	l.read(consumer.Config{Start: consumer.FromPosition(old), Resnapshot: true}).expect("100 replaces:c !c +c1")
}

func TestDroppedNamespaceEndsEveryMemberOfAGroup(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	members := []*member{l.join(), l.join()}
	members[0].await(t, members[1], firstSnapshot)
	l.drop()
	for _, m := range members {
		if err := <-m.ended; !errors.Is(err, unbottle.ErrNamespaceGone) {
			t.Errorf("got %v", err)
		}
	}
}

func TestDeletedTopic(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	l.commit(ins("b", 2)).mark()
	require.NoError(t, l.client.DeleteTopics(t.Context(), l.topicOf("b")))
	r := l.read(consumer.Config{})
	r.expect(firstSnapshot)
	err := r.fails("does not exist")
	if _, raw := errors.AsType[*kafkaio.TopicGoneError](err); raw {
		t.Errorf("an internal error escaped: %v", err)
	}
	wantLoss(t, err, l.topicOf("b"), 2, 0)
}
