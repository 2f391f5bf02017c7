package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/unbottle/unbottle/internal/testenv/jvm"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

const (
	sourcePort    = 55432
	targetPort    = 55433
	zooKeeperPort = 2181
	kafkaPort     = 9092
)

type server struct {
	name  string
	port  int
	start func(ctx context.Context, dir string, port int) (pid int, err error)
	// kill ends it at once. Its data is about to be deleted anyway.
	kill syscall.Signal
}

var servers = []server{
	{"source", sourcePort, startPostgres, syscall.SIGQUIT},
	{"target", targetPort, startPostgres, syscall.SIGQUIT},
	{"zookeeper", zooKeeperPort, startJVM(jvm.StartZooKeeper), syscall.SIGKILL},
	{"kafka", kafkaPort, startJVM(jvm.StartKafka), syscall.SIGKILL},
}

const thingsToTry = `
Data and logs are in %s. "make down" stops the servers and deletes them.

To mirror a table, paste:

  make build
  export UNBOTTLE_REGISTRY=zk://127.0.0.1:%d UNBOTTLE_NAMESPACE=shop
  export UNBOTTLE_SOURCE=postgres://postgres@127.0.0.1:%d/postgres
  export UNBOTTLE_TARGET=postgres://postgres@127.0.0.1:%d/postgres
  psql $UNBOTTLE_SOURCE -c "CREATE TABLE orders (id int PRIMARY KEY, item text)"
  psql $UNBOTTLE_TARGET -c "CREATE TABLE orders (id int PRIMARY KEY, item text)"
  bin/unbottle produce --brokers 127.0.0.1:%d &
  bin/unbottle apply &
  bin/unbottle tail &

Then write to the source, and compare the two databases:

  psql $UNBOTTLE_SOURCE -c "INSERT INTO orders VALUES (1, 'tea'), (2, 'cups')"
  bin/unbottle verify
`

// up starts the servers that are not running, on the data they last had.
func up(ctx context.Context, out io.Writer) error {
	if err := installDeps(ctx, out); err != nil {
		return err
	}
	state, err := openState()
	if err != nil {
		return err
	}
	for _, s := range servers {
		outcome := "already running"
		if _, running := state.runningPID(s.name); !running {
			pid, err := s.start(ctx, state.dataDir(s.name), s.port)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			if err := state.savePID(s.name, pid); err != nil {
				_ = syscall.Kill(pid, s.kill) // down could never find it.
				return err
			}
			outcome = "started"
		}
		fmt.Fprintf(out, "%-10s %-16s %s\n", s.name, daemon.Addr(s.port), outcome)
	}
	fmt.Fprintf(out, thingsToTry, state, zooKeeperPort, sourcePort, targetPort, kafkaPort)
	return nil
}

// down stops the servers and deletes their data.
func down(out io.Writer) error {
	state, err := openState()
	if err != nil {
		return err
	}
	for _, s := range slices.Backward(servers) {
		outcome := "not running"
		if stopped, err := state.stop(s.name, s.kill); err != nil {
			return err
		} else if stopped {
			outcome = "stopped"
		}
		fmt.Fprintf(out, "%-10s %s\n", s.name, outcome)
	}
	return os.RemoveAll(string(state))
}

func startPostgres(ctx context.Context, dir string, port int) (int, error) {
	postgres, err := pgserver.Start(ctx, pgserver.Options{Dir: dir, Port: port, Detach: true})
	if err != nil {
		return 0, err
	}
	return postgres.PID(), nil
}

func startJVM(start func(context.Context, jvm.Options) (*jvm.Cluster, error)) func(context.Context, string, int) (int, error) {
	return func(ctx context.Context, dir string, port int) (int, error) {
		cluster, err := start(ctx, jvm.Options{Dir: dir, Port: port, Detach: true, FullSpeed: true})
		if err != nil {
			return 0, err
		}
		return cluster.PID(0), nil
	}
}
