package pgsink

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"strings"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
)

// Source yields transactions. A *consumer.Consumer is one, and package
// consumertest makes one for tests. One that wraps a consumer should embed it, so that
// the sink can still check the consumer's settings, and where its rows came from.
type Source interface {
	// Follow yields the transactions after from, or from the source's own start if
	// that is zero, and Idle ones that report progress. Its errors are final. It is
	// called again, once the previous iteration has ended, whenever the sink goes
	// back to its saved position. Each transaction needs a Position after the last,
	// so a Source that wraps another must pass its positions on.
	Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error]
}

// Config says what a sink reads and where it writes.
type Config struct {
	// Target is the database's URL or keyword string, as libpq reads them.
	Target string
	// Name identifies the sink's position among those in the target.
	Name string
	// Source is what to read. It must not be a consumer with a Group.
	Source Source

	// Until, unless zero, makes the sink return nil once the snapshot and every
	// commit before this LSN are applied, by this process or another. It applies
	// later commits only until no table is stale or joining.
	Until unbottle.LSN

	// MaxBatch lets Run commit up to this many source transactions in one transaction of the
	// target. It takes only those that are already waiting, so a quiet stream is no slower.
	// The default is one. Mirror makes its own batches, and ignores it.
	MaxBatch int

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// OnProgress, if set, is called after each commit and each change of state, one
	// call at a time. The sink waits for it to return.
	OnProgress func(Progress)
}

func (c Config) validate() error {
	switch {
	case c.Target == "":
		return errors.New("pgsink: Config.Target is empty: give the URL of the database to write to")
	case c.Name == "" || len(c.Name) > 255 || !utf8.ValidString(c.Name) || strings.ContainsRune(c.Name, 0):
		return errors.New("pgsink: Config.Name must be text of 1 to 255 bytes: the sink's position is saved under it")
	case c.MaxBatch < 0:
		return errors.New("pgsink: Config.MaxBatch is negative: leave it zero for one transaction at a time")
	case c.Source == nil:
		return errors.New("pgsink: Config.Source is nil: give a consumer")
	case settingsOf(c.Source).Group != "":
		return errors.New("pgsink: the consumer has a Group, but a sink keeps its position in the target and has standbys of its own: leave consumer.Config.Group empty")
	}
	return nil
}
