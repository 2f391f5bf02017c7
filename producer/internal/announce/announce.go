// Package announce tells the registry what the marks say. It touches nothing else,
// and a running stream outlives its outages.
package announce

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

// timeout is how long a running stream waits for the registry.
const timeout = 2 * time.Second

// Announcer keeps one namespace's entry. Maintain has a goroutine of its own, and
// one other uses the rest.
type Announcer struct {
	namespace string
	brokers   []string
	log       *slog.Logger
	registry  *regwriter.Writer
	entry     atomic.Pointer[registry.Namespace]
	down      bool // so that only one table waits for it
}

// New does not connect.
func New(cfg registry.Config, namespace string, brokers []string) (*Announcer, error) {
	writer, err := regwriter.New(cfg)
	if err != nil {
		return nil, err
	}
	return &Announcer{namespace: namespace, brokers: brokers, log: cfg.Logger, registry: writer}, nil
}

// Close withdraws the producer and ends the connection, once Maintain has returned.
func (a *Announcer) Close() {
	if entry := a.entry.Load(); entry != nil {
		a.registry.Withdraw(*entry)
	}
	a.registry.Close()
}

// CheckOwner refuses a namespace that another database publishes, perhaps to
// another Kafka cluster, where the marks would not show it.
func (a *Announcer) CheckOwner(ctx context.Context, source wire.Source, reseeding bool) error {
	ctx, cancel := context.WithTimeout(ctx, retry.StartupGrace)
	defer cancel()
	known, err := a.registry.Lookup(ctx, a.namespace)
	if errors.Is(err, registry.ErrNotFound) {
		return nil
	}
	a.down = err != nil
	if err == nil && (known.Source.Database != source.Database || known.Source.SystemID != source.SystemID && !reseeding) {
		return retry.Permanentf("the registry gives namespace %q to database %q of system %s, and this is database %q of system %s: "+
			"choose another namespace, or free this one with `unbottle drop`",
			a.namespace, known.Source.Database, known.Source.SystemID, source.Database, source.SystemID)
	}
	return err
}

// Begin registers the epoch that a mark has opened.
func (a *Announcer) Begin(ctx context.Context, open *wire.Mark, source wire.Source, takeOver bool) error {
	name := a.namespace
	host, _ := os.Hostname() // only for people to read
	a.entry.Store(&registry.Namespace{
		Name: name, ID: open.Namespace.String(), Brokers: a.brokers,
		Source:     registry.Source{SystemID: source.SystemID, Database: source.Database},
		MarksTopic: wire.MarksTopic(name), SchemasTopic: wire.SchemasTopic(name), RequestsTopic: wire.RequestsTopic(name),
		Producer: &registry.Producer{Host: host, PID: os.Getpid(), Epoch: open.Epoch, Since: open.Time},
	})
	return a.register(ctx, open.State.WithTopics(), takeOver)
}

// Forget removes the entry, and with it the highest epoch that it has seen.
func (a *Announcer) Forget(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, retry.StartupGrace)
	defer cancel()
	return a.registry.Remove(ctx, a.namespace)
}

// Tables lists the tables. An outage only delays that, until Maintain gets through.
func (a *Announcer) Tables(ctx context.Context, tables []wire.LiveTable) error {
	return a.register(ctx, tables, false)
}

func (a *Announcer) register(ctx context.Context, tables []wire.LiveTable, takeOver bool) error {
	entry := *a.entry.Load()
	entry.Tables = make([]registry.Table, len(tables))
	for i, t := range tables {
		entry.Tables[i] = registry.Table{TableName: t.Table, Topic: t.Topic, Partitions: t.Partitions}
	}
	a.entry.Store(&entry)
	wait := timeout + time.Duration(len(tables))*10*time.Millisecond
	if a.down {
		wait = timeout / 10
	}
	bounded, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := a.registry.Publish(bounded, entry, takeOver)
	a.down = err != nil
	if a.down && retry.Transient(err) && ctx.Err() == nil && !takeOver {
		a.log.Warn("the registry is not up to date; the stream goes on", "error", err)
		return nil
	}
	return err
}

// Maintain keeps the entry up to date until ctx ends.
func (a *Announcer) Maintain(ctx context.Context) error {
	a.registry.Maintain(ctx, func() registry.Namespace { return *a.entry.Load() })
	return ctx.Err()
}
