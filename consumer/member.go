package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	commitInterval = 200 * time.Millisecond
	// leaveTimeout bounds the last commit, so that Close returns without Kafka.
	leaveTimeout = 3 * time.Second
	// sessionTimeout is the least that brokers allow by default.
	sessionTimeout = 6 * time.Second
)

var errDeposed = errors.New("this member is no longer the group's active one")

// member is a consumer's place in its group. The group divides up the topic of
// marks, whose one partition goes to one member, which is then the active one.
type member struct {
	config   *Config
	fetcher  *fetch.Client
	progress *progress
	topic    string // of marks

	client *kafkaio.Client
	ctx    context.Context
	fail   context.CancelCauseFunc

	// A term is a context that lasts while the partition is assigned. Only the
	// client's callbacks, which take turns, send terms and touch endTerm.
	terms   chan context.Context
	endTerm context.CancelCauseFunc

	mu        sync.Mutex
	serving   context.Context // the term in which committed was read
	committed unbottle.Position
}

// run joins the group and commits until the member ends, and then leaves.
func (m *member) run(joined chan<- struct{}) {
	lasting, abandon := context.WithCancel(context.WithoutCancel(m.ctx))
	defer abandon()
	err := m.fetcher.Retry(m.ctx, "joining the group", func() (err error) {
		defaults := []kgo.Opt{kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(sessionTimeout / 12)}
		m.client, err = kafkaio.Dial(m.ctx, m.fetcher.Address.Brokers, append(defaults, m.config.Kafka...),
			kgo.WithContext(lasting), kgo.WithHooks(m), kgo.ConsumerGroup(m.config.Group),
			kgo.ConsumeTopics(m.topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.DisableAutoCommit(),
			kgo.OnPartitionsAssigned(m.assigned), kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.revoked))
		return err
	})
	if err != nil {
		m.fail(err)
		return
	}
	defer m.client.Close()
	m.client.PauseFetchTopics(m.topic) // the stream reads them itself
	close(joined)
	for retry.Sleep(m.ctx, commitInterval) == nil {
		if err := m.fetcher.Retry(m.ctx, "committing the position", func() error { return m.commit(m.ctx) }); err != nil {
			m.fail(err)
		}
	}
	defer time.AfterFunc(leaveTimeout, abandon).Stop()
	if err := errors.Join(m.commit(lasting), m.client.LeaveGroupContext(lasting)); err != nil {
		m.config.Logger.Warn("could not leave the group cleanly; the next member may repeat some transactions", "error", err)
	}
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	if slices.Contains(added[m.topic], 0) {
		var term context.Context
		term, m.endTerm = context.WithCancelCause(m.ctx)
		select {
		case <-m.terms: // one that ended before it was served
		default:
		}
		m.terms <- term
	}
}

func (m *member) revoked(_ context.Context, _ *kgo.Client, removed map[string][]int32) {
	if slices.Contains(removed[m.topic], 0) {
		m.endTerm(errDeposed)
	}
}

// OnGroupManageError implements [kgo.HookGroupManageError]. The client rejoins by itself.
func (m *member) OnGroupManageError(err error) {
	err = kafkaio.Classify(fmt.Errorf("take part in group %s: %w", m.config.Group, err))
	switch {
	case errors.Is(err, kerr.InvalidSessionTimeout):
		m.fail(fmt.Errorf("%w; pass a kgo.SessionTimeout that the brokers allow", err))
	case errors.Is(err, kerr.InconsistentGroupProtocol), errors.Is(err, kerr.InvalidGroupID):
		m.fail(fmt.Errorf("%w; choose a group that no other application uses", err))
	case !retry.Transient(err):
		m.fail(err)
	default:
		m.fetcher.Retries.Add(1)
		m.config.Logger.Warn("lost touch with the group; joining again", "error", err)
	}
}

// takeOver begins a term at the group's position, or at start if it has none.
func (m *member) takeOver(term context.Context, start assemble.Point) (unbottle.Position, error) {
	var saved unbottle.Position
	err := m.fetcher.Retry(term, "reading the group's position", func() (err error) {
		saved, err = m.load(term)
		return err
	})
	if err != nil {
		return saved, err
	}
	if !saved.IsZero() {
		start = assemble.Point{Position: saved}
	}
	m.mu.Lock()
	m.progress.moveTo(start)
	m.serving = term
	m.committed = saved
	m.mu.Unlock()
	// A successor must not pick a later "now" of its own.
	return start.Position, m.fetcher.Retry(term, "committing the position", func() error { return m.commit(term) })
}

func (m *member) load(ctx context.Context) (unbottle.Position, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaio.Timeout)
	defer cancel()
	offsets, err := kadm.NewClient(m.client.Client).FetchOffsets(ctx, m.config.Group)
	saved, ok := offsets.Lookup(m.topic, 0)
	err = errors.Join(err, saved.Err)
	if err != nil || !ok || saved.At < 0 {
		return unbottle.Position{}, kafkaio.Classify(err)
	}
	p, err := unbottle.ParsePosition(saved.Metadata)
	if err != nil || p.IsZero() {
		return p, retry.Permanentf("group %s has an offset on %s without a position, so another tool has set it: "+
			"delete the group's offsets, or choose another group", m.config.Group, m.topic)
	}
	return p, nil
}

// commit saves the position, if it has moved in a term that was not cut short.
func (m *member) commit(ctx context.Context) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.progress.point()
	if m.serving == nil || errors.Is(context.Cause(m.serving), errDeposed) || at.Mark == nil || at.Position == m.committed {
		return nil
	}
	next := at.Mark.At // lag tools then count the marks that are not wholly handled
	if at.Position.LSN() == at.Mark.To {
		next++
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaio.Timeout)
	defer cancel()
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		request.Topics[0].Partitions[0].Metadata = new(at.Position.String())
		return nil
	})
	offsets := map[string]map[int32]kgo.EpochOffset{m.topic: {0: {Epoch: -1, Offset: next}}}
	m.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, answer *kmsg.OffsetCommitResponse, failure error) {
		if failure != nil {
			err = failure
			return
		}
		for _, topic := range answer.Topics {
			for _, partition := range topic.Partitions {
				err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
			}
		}
	})
	if err != nil {
		return kafkaio.Classify(fmt.Errorf("commit to group %s: %w", m.config.Group, err))
	}
	m.committed = at.Position
	return nil
}
