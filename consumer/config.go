package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/registry"
)

const (
	defaultMemoryBytes = 32 << 20
	minMemoryBytes     = 256 << 10
)

// Config says what to read. Only Registry and Namespace are required.
type Config struct {
	// Registry is zk://HOSTS[/chroot] or kafka://HOSTS. Only Open uses it.
	Registry string
	// Namespace is the name that the producer publishes the database under.
	Namespace string

	// Tables limits the subscription, by SQL names such as "orders" or
	// `"My Schema"."Orders"`. Only their topics are fetched, and a transaction
	// that touches none of them is not delivered. The default is every table,
	// including those that appear later.
	//
	// As for the producer, * and ? are wildcards, and a pattern such as "audit.*" also
	// takes in tables that appear later. One that is the very name of a published table
	// stands for that table alone.
	Tables []string
	// Exclude leaves tables out, by the same patterns.
	Exclude []string
	// RequireOldRows lists tables whose updates and deletes must carry the whole
	// old row. The consumer stops if the source does not send it.
	RequireOldRows []string
	// Shard limits the subscription to a share of the partitions.
	Shard Shard

	// SchemaChanges asks for the DDL and the sequences' values of a namespace that carries
	// them: all of them, whatever Tables and Shard say. The caller must then follow their
	// effects. Otherwise the consumer stops with an [unbottle.SchemaChangeError] where it would
	// have to.
	SchemaChanges bool

	// OnStale says what to do while a subscribed table is stale. The default is StaleDeliver.
	OnStale OnStale

	// Messages asks for the messages with these prefixes, which the producer must carry.
	// They come whatever Tables says. They have no key, so Shard cannot divide them.
	Messages []string
	// ChangesOnly delivers each logged change once, also those of stale and joining tables,
	// and nothing that only restates rows: no snapshot, and no Truncate or rows that a new
	// table or a migration brings. Schema changes do not stop it. Its default Start
	// is the namespace's beginning.
	ChangesOnly bool
	// MessagesOnly is ChangesOnly with no table at all.
	MessagesOnly bool
	// OnGap is called, from the loop, where changes (with ChangesOnly) or messages may be
	// missing. If it returns nil the consumer goes on, and otherwise it stops with that error.
	// It hears of a gap again until a position past it is saved. The default is to stop with the gap.
	OnGap func(context.Context, *unbottle.GapError) error

	// Start is where to begin when no position is known. The default is
	// FromSnapshot().
	Start Start
	// OpenEarly lets Open return while the namespace's first snapshot is still being
	// taken, so that package pgsink's Mirror can load it meanwhile. The loop then does
	// the waiting, and reports a table that the namespace does not publish.
	OpenEarly bool
	// Resnapshot lets the consumer go on from the newest snapshot of all tables,
	// if there is a later one, when what comes next has expired or been lost, the
	// namespace has been made anew, or a schema change stops it. The transactions in
	// between are never delivered. The default is to stop with the error.
	Resnapshot bool
	// Group keeps the position in this Kafka consumer group's committed offsets.
	// One member is active and the others wait to take over. Delivery is then at
	// least once: after a crash the last moments are repeated, which
	// [unbottle.Transaction.IdempotencyKey] reveals. Each shard has a group of its
	// own, named Group.INDEX-of-COUNT.
	Group string

	// Brokers overrides the addresses that the producer registered.
	Brokers []string
	// Kafka holds franz-go options for connecting, such as TLS and SASL.
	Kafka []kgo.Opt
	// ZooKeeper holds the credentials for a zk:// registry.
	ZooKeeper registry.ZooKeeperConfig

	// MemoryBytes is the budget for records that await delivery: 32 MiB by
	// default, and never less than 256 KiB. Past it, a large transaction
	// overflows to SpillDir. Each broker's answer, of up to 4 MiB, and the largest
	// row come on top. Reading a snapshot's changes may take twice the budget more.
	MemoryBytes int64
	// SpillDir needs room for the largest transaction, uncompressed, and for a
	// snapshot's keys and the rows that changed while it was taken. The default is
	// the temporary directory.
	SpillDir string

	// Logger hears of waits and retries. The default is slog.Default().
	Logger *slog.Logger
}

// Shard is share Index of Count, numbered from zero: the partitions whose number
// leaves Index when divided by Count. Each shard gets its slice of every
// transaction, and every truncation. The zero Shard is everything.
//
// Open refuses a shard that would have no partition.
//
// All changes to one key go to one shard. An update that moves a row to another
// shard's key arrives as a Delete in one and an Insert in the other.
type Shard struct {
	Index, Count int
}

// validated checks the configuration and fills in its defaults.
func (c Config) validated() (Config, error) {
	c.ChangesOnly, c.Messages = c.ChangesOnly || c.MessagesOnly, slices.Clone(c.Messages)
	if err := c.checkEvents(); err != nil {
		return c, err
	}
	switch {
	case c.Registry == "":
		return c, errors.New("no registry is given: set it to zk://HOSTS or kafka://HOSTS")
	case c.Shard.Count < 0 || c.Shard.Index < 0 || c.Shard.Index >= max(1, c.Shard.Count):
		return c, fmt.Errorf("there is no shard %d of %d: shards are numbered from 0 to one less than their count",
			c.Shard.Index, c.Shard.Count)
	case c.MemoryBytes < 0:
		return c, fmt.Errorf("the memory budget of %d bytes is negative: leave it zero for the default", c.MemoryBytes)
	case c.Start.kind == fromTime && c.Start.time.IsZero():
		return c, errors.New("the time to start from is not set: give one, or start from the snapshot")
	}
	if err := c.checkOnStale(); err != nil {
		return c, err
	}
	c.MemoryBytes = max(minMemoryBytes, cmp.Or(c.MemoryBytes, defaultMemoryBytes))
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("namespace", c.Namespace)
	c.Brokers = slices.Clone(c.Brokers)
	c.Kafka = slices.Clone(c.Kafka)
	if c.Group != "" && c.Shard.Count > 1 {
		c.Group = fmt.Sprintf("%s.%d-of-%d", c.Group, c.Shard.Index, c.Shard.Count)
	}
	return c, wire.CheckNamespace(c.Namespace)
}
