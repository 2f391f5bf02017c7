package producer

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

// registryPatience is how long a running stream waits for the registry.
const registryPatience = 2 * time.Second

// registrar tells the registry what the marks say.
type registrar struct {
	cfg       Config
	log       *slog.Logger
	directory *regwriter.Writer
	entry     atomic.Pointer[registry.Namespace]
	down      bool // so that only one table waits for it
}

func newRegistrar(cfg Config) (*registrar, error) {
	d, err := regwriter.New(cfg.registry())
	return &registrar{cfg: cfg, log: cfg.Logger, directory: d}, err
}

func (r *registrar) close() { r.directory.Close() }

// checkOwner refuses a namespace that another database publishes, perhaps to
// another Kafka cluster, where the marks would not show it.
func (r *registrar) checkOwner(ctx context.Context, source wire.Source, reseeding bool) error {
	ctx, cancel := context.WithTimeout(ctx, retry.StartupGrace)
	defer cancel()
	known, err := r.directory.Lookup(ctx, r.cfg.Namespace)
	if errors.Is(err, registry.ErrNotFound) {
		return nil
	}
	r.down = err != nil
	if err == nil && (known.Source.Database != source.Database || known.Source.SystemID != source.SystemID && !reseeding) {
		return retry.Permanentf("the registry gives namespace %q to database %q of system %s, and this is database %q of system %s: "+
			"choose another namespace, or free this one with `unbottle drop`",
			r.cfg.Namespace, known.Source.Database, known.Source.SystemID, source.Database, source.SystemID)
	}
	return err
}

// begin registers the epoch that a mark has opened.
func (r *registrar) begin(ctx context.Context, open *wire.Mark, source wire.Source, takeOver bool) error {
	name := r.cfg.Namespace
	host, _ := os.Hostname() // only for people to read
	r.entry.Store(&registry.Namespace{
		Name: name, ID: open.Namespace.String(), Brokers: r.cfg.Brokers,
		Source:     registry.Source{SystemID: source.SystemID, Database: source.Database},
		MarksTopic: wire.MarksTopic(name), SchemasTopic: wire.SchemasTopic(name), RequestsTopic: wire.RequestsTopic(name),
		Producer: &registry.Producer{Host: host, PID: os.Getpid(), Epoch: open.Epoch, Since: open.Time},
	})
	return r.register(ctx, open.State.Tables, takeOver)
}

// register lists the tables. An outage only delays that, until maintain gets through.
func (r *registrar) register(ctx context.Context, tables []wire.LiveTable, takeOver bool) error {
	entry := *r.entry.Load()
	entry.Tables = make([]registry.Table, len(tables))
	for i, t := range tables {
		entry.Tables[i] = registry.Table{TableName: t.Table, Topic: t.Topic, Partitions: t.Partitions}
	}
	r.entry.Store(&entry)
	patience := registryPatience + time.Duration(len(tables))*10*time.Millisecond
	if r.down {
		patience = registryPatience / 10
	}
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := r.directory.Publish(bounded, entry, takeOver)
	if r.down = err != nil; r.down && retry.Transient(err) && ctx.Err() == nil && !takeOver {
		r.log.Warn("the registry is not up to date; the stream goes on", "error", err)
		return nil
	}
	return err
}

func (r *registrar) maintain(ctx context.Context) error {
	r.directory.Maintain(ctx, func() registry.Namespace { return *r.entry.Load() })
	return ctx.Err()
}
