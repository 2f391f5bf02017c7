package producer

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/topics"
	"github.com/unbottle/unbottle/registry"
)

// Config says what to publish and where. The first four fields are required.
type Config struct {
	// Source is the database, as a libpq URL or keyword string. PG* variables and
	// .pgpass fill in what it leaves out.
	Source string
	// Brokers are Kafka's addresses. They are registered for consumers to use.
	Brokers []string
	// Registry is zk://HOSTS[/chroot] or kafka://HOSTS.
	Registry string
	// Namespace names the database there, and starts its topics' names.
	Namespace string

	// Tables and Exclude choose tables by names such as orders or "audit.*", in
	// which * and ? are wildcards and the schema defaults to public. No Tables
	// means all of them.
	Tables, Exclude []string
	// ExcludeColumns leaves columns out, by patterns such as users.ssn or "*.*.email".
	// HashColumns replaces their values by text: the HMAC-SHA-256 of the value's own
	// text under HashKey, in hexadecimal. NULL stays NULL, and HashKey needs 16 bytes
	// or more. A column stays hidden if it is renamed. Neither goes with DDL.
	ExcludeColumns, HashColumns []string
	HashKey                     string
	// RevealColumns lists earlier patterns of those two that are given up. A pattern
	// that is merely missing stops the producer.
	RevealColumns []string
	// Publication names an existing publication to follow, with its column lists
	// and row filters. By default the producer makes and keeps its own.
	Publication string
	// AllTables makes a new namespace's publication FOR ALL TABLES instead of a
	// list, which takes a superuser. A new table then needs no snapshot, but the
	// application's updates on it fail for as long as it has no replica identity.
	AllTables bool
	// Keyless says what to do about tables with no replica identity.
	Keyless Keyless
	// DDL carries the schema too: all of it with each snapshot of all tables, and each DDL
	// statement in its transaction. It installs event triggers in the source, unless an
	// administrator has, and needs pg_dump. Only a reseeding turns it off again.
	DDL bool
	// Messages lists the prefixes, each in full, of the transactional
	// pg_logical_emit_message calls to carry. They go to <namespace>._messages.
	Messages []string
	// OnRewrite says what to do when a migration changes rows without logging them.
	OnRewrite OnRewrite
	// Reseed lets the producer start over with a new slot and a snapshot that
	// replaces every table, where it would otherwise stop with [ErrCannotResume] or
	// at a row that cannot be carried. It does nothing while the stream is sound.
	Reseed bool

	// Layout says how tables map to topics. It is fixed at a namespace's birth.
	Layout Layout
	// Partitions and Replicas apply to the topics that the producer creates. They
	// default to 4, and to 3 or as many brokers as there are.
	Partitions, Replicas int
	// Retention is how long Kafka keeps rows and marks. Zero leaves new topics
	// unlimited and existing ones as they are. Otherwise the producer takes a snapshot
	// of all tables whenever the last is half that old, for new consumers to start at.
	Retention time.Duration
	// MaxRowBytes is the largest row that passes, 16 MiB by default. A larger one
	// stops the producer. Both ends need a few times this much memory.
	MaxRowBytes int
	// SchemaRegistry is the URL of a Confluent-compatible schema registry, with
	// basic authentication as its user and password. Records then get Confluent's
	// framing instead of Avro's own.
	SchemaRegistry string

	// CopyWorkers is how many connections read tables for snapshots, 4 by default.
	CopyWorkers int
	// CopyBytesPerSecond limits how fast they read the source, together. Zero is no limit.
	CopyBytesPerSecond int64
	// SpillDir is where a transaction of over 16 MiB waits for its commit. It
	// defaults to the system's folder for temporary files.
	SpillDir string

	// Kafka holds options such as TLS, SASL and compression for every client.
	Kafka []kgo.Opt
	// ZooKeeper holds the credentials and TLS settings for a zk:// registry.
	ZooKeeper registry.ZooKeeperConfig
	// SchemaRegistryTLS replaces the default TLS settings for SchemaRegistry.
	SchemaRegistryTLS *tls.Config
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Keyless is a policy for tables with no replica identity. Publishing one makes
// the application's own updates and deletes on it fail.
type Keyless string

const (
	// KeylessRefuse, the default, refuses a first start and logs an error later on.
	KeylessRefuse Keyless = "refuse"
	// KeylessFull sets REPLICA IDENTITY FULL on them.
	KeylessFull Keyless = "full"
	// KeylessAllow publishes them as they are, for tables that only get inserts.
	KeylessAllow Keyless = "allow"
)

// OnRewrite is a policy for migrations that change rows without logging them,
// such as adding a column with a default or detaching a partition.
type OnRewrite string

const (
	// RewriteEvent, the default with DDL, leaves it to the schema change to say what happened.
	// A consumer of that table stops there, unless it follows schema changes.
	RewriteEvent OnRewrite = "event"
	// RewriteCopy, the default otherwise, takes a snapshot of the table.
	RewriteCopy OnRewrite = "copy"
	// RewriteWarn only logs it, for those who run each migration downstream too.
	RewriteWarn OnRewrite = "warn"
)

// Layout is a way to spread tables over topics.
type Layout string

const (
	// LayoutPerTable, the default, uses <namespace>.<schema>.<table>.
	LayoutPerTable Layout = "per-table"
	// LayoutSingle puts every table on <namespace>.all.
	LayoutSingle Layout = "single"
)

const (
	defaultMaxRowBytes = 16 << 20
	maxCopyWorkers     = 64
)

func (c Config) withDefaults() Config {
	if c.DDL {
		c.OnRewrite = cmp.Or(c.OnRewrite, RewriteEvent)
	}
	c.Keyless, c.OnRewrite = cmp.Or(c.Keyless, KeylessRefuse), cmp.Or(c.OnRewrite, RewriteCopy)
	c.Layout, c.Partitions = cmp.Or(c.Layout, LayoutPerTable), cmp.Or(c.Partitions, 4)
	c.MaxRowBytes, c.CopyWorkers = cmp.Or(c.MaxRowBytes, defaultMaxRowBytes), cmp.Or(c.CopyWorkers, 4)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("namespace", c.Namespace)
	return c
}

func (c Config) validate() error {
	_, sourceErr := pgdial.Config("source", c.Source)
	problems := []error{
		wire.CheckNamespace(c.Namespace),
		sourceErr,
		kafkaio.CheckBrokers(c.Brokers),
		oneOf("keyless policy", c.Keyless, KeylessRefuse, KeylessFull, KeylessAllow),
		oneOf("rewrite policy", c.OnRewrite, RewriteCopy, RewriteWarn, RewriteEvent),
		oneOf("layout", c.Layout, LayoutPerTable, LayoutSingle),
		c.topics().Check(),
		wire.CheckPrefixes(c.Messages),
	}
	if c.CopyWorkers < 1 || c.CopyWorkers > maxCopyWorkers {
		problems = append(problems, fmt.Errorf("the number of copy workers is %d: choose one from 1 to %d", c.CopyWorkers, maxCopyWorkers))
	}
	if c.CopyBytesPerSecond < 0 {
		problems = append(problems, fmt.Errorf("the copy rate of %d bytes a second is negative: leave it zero for no limit", c.CopyBytesPerSecond))
	}
	if c.Source == "" {
		problems = append(problems, errors.New("no source is given: name the database, or write postgres:// to rely on PG* variables"))
	}
	if c.OnRewrite == RewriteEvent && !c.DDL {
		problems = append(problems, errors.New(`the rewrite policy "event" needs DDL to be carried: turn that on, or choose another`))
	}
	if c.AllTables && c.Publication != "" {
		problems = append(problems, errors.New("a publication for all tables is asked for, and an existing one is named: choose one"))
	}
	return errors.Join(problems...)
}

func oneOf[T ~string](what string, value T, allowed ...T) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%q is not a %s: choose one of %q", value, what, allowed)
}

func (c Config) policy() (pgcatalog.Policy, error) {
	selection, err := pgcatalog.ParseSelection(c.Tables, c.Exclude)
	return pgcatalog.Policy{
		Selection:       selection,
		Publication:     cmp.Or(c.Publication, pgsource.PublicationName(c.Namespace)),
		OwnsPublication: c.Publication == "",
		AllTables:       c.AllTables,
		FixKeyless:      c.Keyless == KeylessFull,
		AllowKeyless:    c.Keyless == KeylessAllow,
	}, err
}

func (c Config) registry() registry.Config {
	return registry.Config{Address: c.Registry, ZooKeeper: c.ZooKeeper, Kafka: c.Kafka, Logger: c.Logger}
}

func (c Config) topics() topics.Config {
	return topics.Config{
		Namespace: c.Namespace, Single: c.Layout == LayoutSingle, Log: c.Logger,
		TopicOptions: kafkaio.TopicOptions{Partitions: c.Partitions, Replicas: c.Replicas, Retention: c.Retention, MaxRowBytes: c.MaxRowBytes},
	}
}
