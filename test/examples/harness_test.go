package examples

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
)

const (
	examples = "../../examples"
	patience = 90 * time.Second
)

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "unbottle-examples-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binaries)
	testenv.Main(m)
}

func script(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(examples, path))
	require.NoError(t, err)
	return string(text)
}

// pipeline is a source database that a producer publishes.
type pipeline struct {
	*testenv.DB
	registry, namespace string
}

func publish(t *testing.T, schema string, messages ...string) *pipeline {
	t.Parallel()
	p := &pipeline{testenv.Database(t), "zk://" + testenv.ZooKeeper(t), testenv.Namespace(t)}
	p.Exec(t, schema)
	publisher, err := producer.New(producer.Config{
		Source: p.URL, Brokers: testenv.Kafka(t), Registry: p.registry, Namespace: p.namespace, Partitions: 4, Messages: messages,
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := publisher.Run(t.Context()); t.Context().Err() == nil {
			t.Errorf("the producer stopped: %v", err)
		}
	})
	t.Cleanup(running.Wait)
	testenv.Eventually(t, patience, "the first snapshot", func() bool { return publisher.Stats().Phase == producer.PhaseStreaming })
	return p
}

// keepWriting runs a statement again and again, with 1, 2, ... as its parameter.
// stop returns the last number.
func (p *pipeline) keepWriting(t *testing.T, statement string) (stop func() int) {
	conn := p.Connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	n := 0
	writing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			n++
			if _, err := conn.Exec(context.Background(), statement, n); err != nil {
				t.Error(err)
				return
			}
		}
	})
	t.Cleanup(writing.Wait)
	return func() int {
		cancel()
		writing.Wait()
		return n
	}
}

// binaries is the folder of the compiled examples.
var binaries string

var buildAll = sync.OnceValue(func() error {
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", binaries, "./...")
	cmd.Dir = examples
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the examples in their own module: %w\n%s", err, out)
	}
	return nil
})

func build(t *testing.T, name string) string {
	t.Helper()
	script(t, name+"/main.go") // which tells Go's test cache of it
	require.NoError(t, buildAll())
	return filepath.Join(binaries, name)
}

// process is a running example.
type process struct {
	kill func() // with SIGKILL

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *pipeline) start(t *testing.T, binary string, args ...string) *process {
	cmd := exec.Command(binary, append([]string{"-registry", p.registry, "-namespace", p.namespace}, args...)...)
	running := &process{}
	cmd.Stdout, cmd.Stderr = running, t.Output()
	require.NoError(t, cmd.Start())
	running.kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			t.Errorf("%s ended by itself: %v", filepath.Base(binary), cmd.ProcessState)
		}
	})
	t.Cleanup(running.kill)
	return running
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// lines returns the whole lines printed so far.
func (p *process) lines() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	lines := strings.Split(p.output.String(), "\n")
	return lines[:len(lines)-1]
}

// await returns the lines once one of them holds the text.
func (p *process) await(t *testing.T, text string) (lines []string) {
	t.Helper()
	testenv.Eventually(t, patience, "the program to print "+text, func() bool {
		lines = p.lines()
		return strings.Contains(strings.Join(lines, "\n"), text)
	})
	return lines
}
