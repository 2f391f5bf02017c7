package consumer

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/fold"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

func init() {
	preload.Of = func(source any) preload.Source {
		if c, ok := source.(*Consumer); ok && c != nil {
			return preloader{c, &backfillSizes{grewAt: time.Now()}}
		}
		return nil
	}
	preload.ConfigOf = func(source any) any {
		if c, ok := source.(interface{ settings() Config }); ok {
			return c.settings()
		}
		return nil
	}
	preload.AwaitedAt = func(ctx context.Context, source any, at unbottle.Position) (stale, joining []unbottle.TableName, err error) {
		var point assemble.Point
		if c, ok := source.(interface {
			pointAt(context.Context, unbottle.Position) (assemble.Point, error)
		}); ok {
			point, err = c.pointAt(ctx, at)
		}
		return point.Stale, point.Joining, err
	}
}

func (c *Consumer) settings() Config { return c.config }

// preloader is a consumer's [preload.Source].
type preloader struct {
	*Consumer
	sizes *backfillSizes
}

// backfillSizes keeps the progress that chunks have reported since a state.
type backfillSizes struct {
	mu               sync.Mutex
	stateAt, scanned int64
	reported         map[unbottle.TableName]wire.Progress
	// rows is the sum over all open backfills, which was last seen to change at grewAt.
	rows   int64
	grewAt time.Time
}

func (s *backfillSizes) quiet() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.grewAt)
}

func (s *backfillSizes) update(ctx context.Context, reader *fetch.Reader, head *wire.Mark, state *wire.State) (*wire.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reported == nil || s.stateAt != head.StateAt {
		s.stateAt, s.scanned, s.reported = head.StateAt, head.StateAt, map[unbottle.TableName]wire.Progress{}
	}
	var err error
	if s.scanned < head.At && slices.ContainsFunc(state.Backfills, func(b wire.Backfill) bool { return !b.Restated || head.Seeding }) {
		err = reader.EachMark(ctx, s.scanned, head.At, func(mark *wire.Mark) error {
			for _, chunk := range mark.Chunks {
				s.reported[chunk.Table] = chunk.Progress
			}
			s.scanned = mark.At
			return nil
		})
	}
	state = state.WithProgress(s.reported)
	var rows int64
	for _, backfill := range state.Backfills {
		rows += backfill.Progress.Rows
	}
	if rows != s.rows {
		s.rows, s.grewAt = rows, time.Now()
	}
	return state, err
}

// read runs work with a Reader of its own, until Close at the latest.
func (p preloader) read(ctx context.Context, work func(context.Context, *fetch.Reader) error) error {
	life := p.client.Life()
	if life.Err() != nil {
		return fetch.ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	err := work(ctx, p.client.NewReader())
	if err != nil && !errors.Is(err, errBreak) && life.Err() != nil {
		return fetch.ErrClosed
	}
	return err
}

func (p preloader) Subscribes(table unbottle.TableName) bool { return p.subscription.Has(table) }

func (p preloader) Open(ctx context.Context) (listing preload.Listing, err error) {
	err = p.read(ctx, func(ctx context.Context, reader *fetch.Reader) error {
		var head *wire.Mark
		var state *wire.State
		err := p.client.Retry(ctx, "reading the list of backfills", func() (err error) {
			if head, err = p.client.ReadHead(ctx, reader.Conn()); err == nil {
				state, err = reader.Conn().State(ctx, head)
			}
			return err
		})
		if err == nil {
			state, err = p.sizes.update(ctx, reader, head, state)
		}
		if err != nil {
			return err
		}
		var open []wire.CopiedTable
		for _, backfill := range state.Backfills {
			if !backfill.Restated || head.Seeding {
				open = append(open, wire.CopiedTable{
					Table: backfill.Table, Topic: backfill.Topic, Prefix: backfill.Prefix, BegunAt: &backfill.BegunAt,
					Rows: max(backfill.Progress.Rows, backfill.Progress.EstimatedRows),
				})
			}
		}
		listing, err = p.list(ctx, reader, head, open)
		listing.Seeding = head.Seeding && head.BaseAt == wire.None
		listing.Quiet = p.sizes.quiet()
		setStandings(listing, head)
		return err
	})
	return listing, err
}

func (p preloader) EndedBy(ctx context.Context, snapshot unbottle.Position) (listing preload.Listing, err error) {
	err = p.read(ctx, func(ctx context.Context, reader *fetch.Reader) error {
		// Only the delivery knows whether the restated tables were due.
		if last, at := p.progress.view().replaced, fieldsOf(snapshot); last != nil && last.Mark.At == at.Mark && last.Mark.Digest == at.MarkDigest {
			listing, err = p.list(ctx, reader, last.Mark, last.Tables)
			if began := p.progress.view().began; err != nil || began == nil || began.At == last.Mark.At || last.Mark.Previous == wire.None {
				return err
			}
			return p.client.Retry(ctx, "reading the mark before a snapshot", func() error {
				previous, err := reader.Conn().Marks.At(ctx, last.Mark.Previous)
				if err == nil {
					setStandings(listing, previous)
				}
				return err
			})
		}
		point, err := p.pointAt(ctx, snapshot)
		if err != nil {
			return err
		}
		if point.Mark.Snapshot == nil {
			return retry.Permanentf("%w: no snapshot was delivered with the position %s", unbottle.ErrPositionMismatch, snapshot)
		}
		listing, err = p.list(ctx, reader, point.Mark, point.Mark.Snapshot.Tables)
		return err
	})
	return listing, err
}

func (p preloader) list(ctx context.Context, reader *fetch.Reader, mark *wire.Mark, tables []wire.CopiedTable) (preload.Listing, error) {
	listing := preload.Listing{Mark: mark.At}
	for _, table := range tables {
		if table.BegunAt == nil || !p.subscription.Has(table.Table) {
			continue
		}
		schema, err := reader.FetchSchema(ctx, p.client.MarksPartition(), mark.At, table.Prefix)
		if err != nil {
			return preload.Listing{}, err
		}
		listing.Backfills = append(listing.Backfills, &preload.Backfill{
			Table: schema.Decoder.Table(), Topic: table.Topic, Namespace: uint64(mark.Namespace), BegunAt: *table.BegunAt, Rows: table.Rows,
		})
	}
	return listing, nil
}

// setStandings says how the tables stand during a mark.
func setStandings(listing preload.Listing, mark *wire.Mark) {
	standings := map[unbottle.TableName]preload.Standing{}
	for _, table := range mark.Joining {
		standings[table] = preload.Joining
	}
	for _, table := range slices.Concat(mark.Stale, mark.Incomplete) {
		standings[table] = preload.Awaited
	}
	for _, backfill := range listing.Backfills {
		standing, listed := standings[backfill.Table.TableName]
		switch {
		case mark.Seeding:
		case listed:
			backfill.Standing = standing
		default:
			backfill.Standing = preload.Current
		}
	}
}

func (p preloader) Records(ctx context.Context, backfills []*preload.Backfill, after, upTo int64) iter.Seq2[preload.Record, error] {
	return func(yield func(preload.Record, error) bool) {
		err := p.read(ctx, func(ctx context.Context, reader *fetch.Reader) error {
			return p.eachStep(ctx, reader, backfills, after, upTo, func(step *fold.Step) error {
				if !yield(preload.Record{Backfill: backfills[step.Table], Mark: step.Mark, Op: step.Op, Row: step.Row}, nil) {
					return errBreak
				}
				return nil
			})
		})
		if err != nil && !errors.Is(err, errBreak) {
			yield(preload.Record{}, err)
		}
	}
}

func (p preloader) eachStep(ctx context.Context, reader *fetch.Reader, backfills []*preload.Backfill, after, upTo int64, visit func(*fold.Step) error) error {
	conn, oldest := reader.Conn(), upTo
	list, names := make([]fetch.Backfill, len(backfills)), map[unbottle.TableName]bool{}
	for i, backfill := range backfills {
		if id := wire.NamespaceID(backfill.Namespace); id != conn.Namespace {
			return retry.Permanentf("%w: the backfill of %s belongs to the id %s, but %s has the id %s",
				unbottle.ErrNamespaceGone, backfill.Table.TableName, id, p.config.Namespace, conn.Namespace)
		}
		if names[backfill.Table.TableName] || backfill.Topic == "" {
			return retry.Permanentf("a backfill of %s is not from one listing: please report this bug", backfill.Table.TableName)
		}
		names[backfill.Table.TableName] = true
		list[i] = fetch.Backfill{Table: backfill.Table, Topic: backfill.Topic, After: max(after, backfill.BegunAt)}
		oldest = min(oldest, list[i].After)
	}
	wanted := reader.Backfills(list)
	return wanted.EachStep(ctx, func(take func(*wire.Mark) error) error {
		return reader.EachMark(ctx, oldest, upTo, func(mark *wire.Mark) error {
			if share := wanted.Share(mark); share != nil {
				return take(share)
			}
			return nil
		})
	}, visit)
}
