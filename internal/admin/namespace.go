// Package admin looks at and looks after a namespace from outside its producer:
// status, doctor, snapshot requests and decommissioning.
package admin

import (
	"context"
	"log/slog"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

// Config says where a namespace is. Registry.Logger must be set.
type Config struct {
	Registry  registry.Config
	Namespace string
	// Brokers, if given, are used instead of the registered ones.
	Brokers []string
}

// Namespace is a connection to a namespace's registry and Kafka cluster.
type Namespace struct {
	name     string
	log      *slog.Logger
	registry *regwriter.Writer
	kafka    *kafkaio.Client
	marks    *marklog.Log
}

// Open connects to a registered namespace.
func Open(ctx context.Context, cfg Config) (*Namespace, error) {
	d, err := regwriter.Open(ctx, cfg.Registry)
	if err != nil {
		return nil, err
	}
	entry, err := d.Lookup(ctx, cfg.Namespace)
	n := &Namespace{name: cfg.Namespace, log: cfg.Registry.Logger, registry: d}
	if err == nil {
		err = n.dial(ctx, cfg, entry)
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return n, nil
}

func (n *Namespace) dial(ctx context.Context, cfg Config, entry registry.Namespace) (err error) {
	if len(cfg.Brokers) > 0 {
		entry.Brokers = cfg.Brokers
	}
	if n.kafka, err = kafkaio.Dial(ctx, entry.Brokers, cfg.Registry.Kafka); err == nil {
		n.marks = marklog.New(n.kafka, wire.MarksTopic(n.name))
	}
	return err
}

// Close ends the connections.
func (n *Namespace) Close() {
	if n.kafka != nil {
		n.kafka.Close()
	}
	if n.registry != nil {
		n.registry.Close()
	}
}

// head returns the last counted mark and the state there, or nils if there is none.
func (n *Namespace) head(ctx context.Context) (*wire.Mark, *wire.State, error) {
	if partitions, err := n.kafka.Partitions(ctx, wire.MarksTopic(n.name)); err != nil || partitions == 0 {
		return nil, nil, err
	}
	head, err := n.marks.Head(ctx)
	if err != nil || head.Mark == nil {
		return nil, nil, err
	}
	state, err := n.marks.State(ctx, head.Mark)
	return head.Mark, state, err
}

// existingHead is head for callers that need one.
func (n *Namespace) existingHead(ctx context.Context) (*wire.Mark, *wire.State, error) {
	mark, state, err := n.head(ctx)
	if err == nil && mark == nil {
		err = retry.Permanentf("namespace %q is registered, but Kafka has no marks for it: check --brokers, "+
			"or start it over with `unbottle produce --reseed`", n.name)
	}
	return mark, state, err
}

func checkSameSource(namespace string, was, is wire.Source) error {
	if was.SystemID == is.SystemID && was.Database == is.Database {
		return nil
	}
	return retry.Permanentf("namespace %q belongs to database %q of system %s, but the source given is database %q of system %s: "+
		"check --source and --namespace; a restored or upgraded successor takes the namespace over with `unbottle produce --reseed`",
		namespace, was.Database, was.SystemID, is.Database, is.SystemID)
}
