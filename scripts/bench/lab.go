package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/testenv/jvm"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

var postgresSettings = map[string]string{
	"fsync":              "on",
	"shared_buffers":     "1GB",
	"max_wal_size":       "8GB",
	"checkpoint_timeout": "1h",
	// Tidying up after one contender must not fall into the next one's time.
	"autovacuum": "off",
	// By default, a subscription may wait five seconds before it starts.
	"wal_retrieve_retry_interval": "20ms",
}

// cleanups runs in reverse order, like deferred calls.
type cleanups []func()

func (c *cleanups) atEnd(f func()) { *c = append(*c, f) }

func (c *cleanups) stop() {
	for _, f := range slices.Backward(*c) {
		f()
	}
	*c = nil
}

// A lab is the servers and the binary that every workload uses.
type lab struct {
	options
	cleanups
	dir, binary      string
	source, target   server
	apart            bool // whether the source has a network namespace
	broker, registry string
	kafkaPID         int
	kafka            *kadm.Client
	setting          string // hardware and versions
	names            int
}

type server struct {
	*pgserver.Server
	admin *pgx.Conn
}

func startLab(ctx context.Context, opts options) (*lab, error) {
	fmt.Println("Building unbottle, and starting and warming up the servers.")
	l := &lab{options: opts}
	for _, step := range []func(context.Context) error{l.build, l.startSource, l.startTarget, l.startKafka, l.warmKafka, l.describe} {
		if err := step(ctx); err != nil {
			l.stop()
			return nil, err
		}
	}
	return l, nil
}

// newName returns a name that suits a database, a slot and a namespace.
func (l *lab) newName() string {
	l.names++
	return fmt.Sprint("bench", l.names)
}

func (l *lab) build(ctx context.Context) (err error) {
	if l.profile != "" {
		if err := os.MkdirAll(l.profile, 0o755); err != nil {
			return err
		}
	}
	if l.dir, err = os.MkdirTemp("", "unbottle-bench-"); err != nil {
		return err
	}
	l.atEnd(func() { os.RemoveAll(l.dir) })
	l.binary = filepath.Join(l.dir, "unbottle")
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", l.binary, "./cmd/unbottle").CombinedOutput(); err != nil {
		return fmt.Errorf("build unbottle: %w\n%s", err, out)
	}
	return nil
}

func (l *lab) startTarget(ctx context.Context) error { return l.startOnLoopback(ctx, &l.target) }

func (l *lab) startOnLoopback(ctx context.Context, role *server) error {
	s, err := pgserver.Start(ctx, pgserver.Options{Settings: postgresSettings})
	if err != nil {
		return err
	}
	return l.adopt(ctx, role, s)
}

func (l *lab) adopt(ctx context.Context, role *server, s *pgserver.Server) error {
	l.atEnd(s.Stop)
	admin, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return err
	}
	l.atEnd(func() { admin.Close(ctx) })
	*role = server{s, admin}
	return nil
}

func (l *lab) startKafka(ctx context.Context) error {
	zooKeeper, err := jvm.StartZooKeeper(ctx, jvm.Options{FullSpeed: true})
	if err != nil {
		return err
	}
	l.atEnd(zooKeeper.Stop)
	// A deleted topic's files would otherwise go in the middle of a later measurement.
	kafka, err := jvm.StartKafka(ctx, jvm.Options{FullSpeed: true, Settings: map[string]string{"log.segment.delete.delay.ms": "100"}})
	if err != nil {
		return err
	}
	l.atEnd(kafka.Stop)
	l.registry, l.broker, l.kafkaPID = "zk://"+zooKeeper.Addrs()[0], kafka.Addrs()[0], kafka.PID(0)
	client, err := l.kafkaClient()
	if err != nil {
		return err
	}
	l.atEnd(client.Close)
	l.kafka = kadm.NewClient(client)
	return nil
}

func (l *lab) kafkaClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(l.broker), kgo.MetadataMinAge(pollEvery))...)
}
