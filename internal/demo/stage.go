package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
	"github.com/unbottle/unbottle/internal/throwaway/prereq"
	"github.com/unbottle/unbottle/registry"
)

const dropLimit = 30 * time.Second

// stage is the servers and databases.
type stage struct {
	Options
	namespace string
	// These are URLs. The two copies share a server.
	source, naive, mirror string

	servers  [2]*pgserver.Server
	embedded *kfake.Cluster
	// built is set once the namespace may exist.
	built bool
}

func (s *stage) say(format string, args ...any) { fmt.Fprintf(s.Out, format+"\n", args...) }

func (s *stage) build(ctx context.Context) (err error) {
	if err := requirePostgres(pgserver.Need); err != nil {
		return err
	}
	s.namespace = "demo-" + strings.ToLower(rand.Text()[:8])
	if len(s.Brokers) == 0 {
		s.say("Starting two throwaway Postgres servers and an embedded Kafka broker...")
		if s.embedded, err = kfake.NewCluster(kfake.NumBrokers(1)); err != nil {
			return fmt.Errorf("start the embedded broker: %w", err)
		}
		s.Brokers = s.embedded.ListenAddrs()
	} else {
		s.say("Starting two throwaway Postgres servers, for the namespace %s...", s.namespace)
	}
	s.Registry.Address = cmp.Or(s.Registry.Address, "kafka://"+strings.Join(s.Brokers, ","))
	if err := s.reachCluster(ctx); err != nil {
		return err
	}

	var group errgroup.Group
	group.Go(func() (err error) {
		if s.servers[0], err = pgserver.Start(ctx, pgserver.Options{}); err == nil {
			s.source, err = createDatabase(ctx, s.servers[0], "shop", tables+foreignKeys+openingStock)
		}
		return err
	})
	group.Go(func() (err error) {
		if s.servers[1], err = pgserver.Start(ctx, pgserver.Options{}); err == nil {
			s.mirror, err = s.servers[1].CreateDatabase(ctx, "mirror")
		}
		if err == nil {
			// Foreign keys would refuse the rows that come ahead of their parents.
			s.naive, err = createDatabase(ctx, s.servers[1], "naive", tables)
		}
		return err
	})
	err = group.Wait()
	s.built = err == nil
	return err
}

// requirePostgres leaves installing to the user, and tells them how.
func requirePostgres(postgres prereq.Need) error {
	missing, err := prereq.Find(postgres)
	if missing != nil {
		return fmt.Errorf("the demo needs Postgres, and found none: set PG_BIN to the folder that holds initdb, or run:\n  %s", missing.Line)
	}
	return err
}

// reachCluster turns a wrong address into one early error.
func (s *stage) reachCluster(ctx context.Context) error {
	kafka, err := kafkaio.Dial(ctx, s.Brokers, s.Registry.Kafka)
	if err != nil {
		return err
	}
	kafka.Close()
	registered, err := registry.Open(ctx, s.Registry)
	if err == nil {
		registered.Close()
	}
	return err
}

func createDatabase(ctx context.Context, server *pgserver.Server, name, script string) (string, error) {
	url, err := server.CreateDatabase(ctx, name)
	if err != nil {
		return "", err
	}
	return url, execute(ctx, name+" database", url, script)
}

// execute runs a script as one transaction.
func execute(ctx context.Context, role, url, script string) error {
	conn, err := pgdial.Connect(ctx, role, url)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	if _, err := conn.Exec(ctx, script); err != nil {
		return fmt.Errorf("change the tables of the %s: %w", role, err)
	}
	return nil
}

// clear removes all that there is, once the pipeline has stopped.
func (s *stage) clear() error {
	for _, server := range s.servers {
		if server != nil {
			server.Stop()
		}
	}
	if s.embedded != nil {
		s.embedded.Close()
		return nil
	}
	if !s.built {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), dropLimit)
	defer cancel()
	_, err := admin.Drop(ctx, admin.Config{Registry: s.Registry, Namespace: s.namespace, Brokers: s.Brokers}, "", true)
	if err != nil && !errors.Is(err, registry.ErrNotFound) {
		// This is logged too, since after Ctrl-C nobody looks at the error.
		s.Registry.Logger.Error("the demo's topics are left: remove them with `unbottle drop --without-source`", "namespace", s.namespace)
		return fmt.Errorf("remove the namespace %s: %w", s.namespace, err)
	}
	return nil
}
