package consumer_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
)

const group = "mailer"

func (l *testLog) join() *member { return l.run(consumer.Config{Group: group}) }

func (l *testLog) committed(group string) kadm.Offset {
	offsets, err := kadm.NewClient(l.client.Client).FetchOffsets(l.t.Context(), group)
	if saved, ok := offsets.Lookup(marksTopic, 0); err == nil && ok {
		return saved.Offset
	}
	return kadm.Offset{At: -1}
}

func TestStandbyTakesOver(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	active, standby := l.join().await(t, l.join(), firstSnapshot)
	require.NoError(t, active.Wait(bounded(t), l.lsn))
	head := l.commit(ins("a", 2)).mark()
	if got, _ := active.await(t, standby, "100 +a2"); got != active || status(t, standby.Consumer).Active {
		t.Error("both members are active")
	}
	testenv.Eventually(t, timeout, "the group's lag to be zero", func() bool { return l.committed(group).At == head.At+1 })
	if got := l.committed(group).Metadata; got != active.Position().String() {
		t.Errorf("the group's position is %q, want %q", got, active.Position())
	}

	l.commit(ins("a", 3)).mark()
	require.NoError(t, active.Wait(bounded(t), l.lsn))
	active.Close() // which commits, so nothing is repeated
	l.commit(ins("a", 4)).mark()
	standby.await(t, standby, "120 +a4")
}

func TestGroupRepeatsWhatWasLeftUnfinished(t *testing.T) {
	l := newLog(t)
	mark := l.commit(ins("a", 2)).commit(ins("a", 3)).mark()
	r := l.read(consumer.Config{Group: group})
	r.expect(firstSnapshot, "100 +a2", "110 +a3")
	r.stop()
	if got := l.committed(group).At; got != mark.At {
		t.Errorf("the offset is %d, want %d", got, mark.At)
	}
	l.read(consumer.Config{Group: group, Start: consumer.FromNow()}).expect("110 +a3")
}

func TestGroupSavesNowBeforeItDelivers(t *testing.T) {
	l := newLog(t)
	r := l.read(consumer.Config{Group: group, Start: consumer.FromNow(), Shard: consumer.Shard{Index: 0, Count: 2}})
	l.commit(ins("a", 3)).mark()
	r.expect("100 +a3")
	if got := l.committed(group + ".0-of-2").At; got != 2 {
		t.Errorf("the offset is %d, want 2", got)
	}
}

func TestDeposedMemberStopsAndLaterGoesOn(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	m := l.join()
	m.await(t, m, firstSnapshot)
	testenv.Eventually(t, timeout, "a commit", func() bool { return l.committed(group).At == 2 })
	shut := l.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat, kmsg.JoinGroup}, Err: kerr.IllegalGeneration, Count: -1})
	testenv.Eventually(t, timeout, "the member to stand by", func() bool { return !status(t, m.Consumer).Active })
	l.commit(ins("a", 2)).mark()
	if s := status(t, m.Consumer); s.Active || len(m.handled) > 0 {
		t.Errorf("a standby delivered: %+v", s)
	}
	shut.Remove()
	m.await(t, m, "100 +a2")
}

func TestGroupRefuses(t *testing.T) {
	l := newLog(t)
	var offsets kadm.Offsets
	offsets.AddOffset(marksTopic, 0, 1, -1)
	require.NoError(t, kadm.NewClient(l.client.Client).CommitAllOffsets(t.Context(), group, offsets))
	_ = l.read(consumer.Config{Group: group}).fails("another tool has set it")

	position := l.read(consumer.Config{}).expect(firstSnapshot).Position
	_ = read(t, l.consumer(consumer.Config{Group: "other"}).Follow(bounded(t), position)).fails("one or the other")

	l.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	_ = l.read(consumer.Config{Group: "forbidden"}).fails("READ on the group")
}
