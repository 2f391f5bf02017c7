// Package fetch reads a namespace from Kafka: its marks, the records that they
// name, and their schemas. It checks each record against its mark, reports what
// is missing as data loss, and rides out outages, aloud. It keeps no account of
// what has been read: the caller's [runs.Queue] says what to fetch.
package fetch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/watermark"
)

// ErrClosed is what follows Close.
var ErrClosed = retry.Permanentf("the consumer is closed")

// Config says what a Client reads.
type Config struct {
	Namespace    string
	Subscription *subscription.Subscription
	Kafka        []kgo.Opt
	// MemoryBytes is the consumer's budget, which bounds each request.
	MemoryBytes int64
	Logger      *slog.Logger
}

// Address is where the registry says that a namespace is.
type Address struct {
	Brokers                  []string
	MarksTopic, SchemasTopic string
}

// Client owns a consumer's connections and goroutines. It is safe for concurrent
// use.
type Client struct {
	// Address must be set before Connect, and not while the Client is shared.
	Address Address
	// These count the requests that were tried again, and the bytes of records.
	Retries, Bytes atomic.Int64

	config Config
	conn   atomic.Pointer[Conn]

	schemasMu sync.Mutex
	schemas   map[string]*Schema // by their text

	headMu sync.Mutex
	head   *wire.Mark

	life       context.Context
	endLife    context.CancelFunc
	closing    sync.Mutex // orders Close with new goroutines and connections
	goroutines sync.WaitGroup
}

// Conn is a connection to one life of the namespace. It remembers topics' ids
// and refuses those that are made anew, so starting over takes a new Conn.
type Conn struct {
	Marks     *marklog.Log
	Namespace wire.NamespaceID

	kafka *kafkaio.Client
	close func()

	schemasMu sync.Mutex
	schemas   *kafkaio.SchemaLog
	stated    atomic.Pointer[stated]
}

type stated struct {
	at    int64
	state *wire.State
}

// State returns the state as of a mark. It keeps the last, for callers that poll.
func (c *Conn) State(ctx context.Context, mark *wire.Mark) (*wire.State, error) {
	if last := c.stated.Load(); last != nil && last.at == mark.StateAt {
		return last.state, nil
	}
	state, err := c.Marks.State(ctx, mark)
	if err == nil {
		c.stated.Store(&stated{mark.StateAt, state})
	}
	return state, err
}

// AskForSnapshot appends a request to replace some tables, or with none to restate all.
func (c *Conn) AskForSnapshot(ctx context.Context, requestsTopic string, tables ...unbottle.TableName) (*marklog.Request, error) {
	return marklog.Ask(ctx, c.kafka, requestsTopic, tables)
}

// NewClient returns a Client that is not yet connected.
func NewClient(config Config) *Client {
	c := &Client{config: config, schemas: map[string]*Schema{}}
	c.life, c.endLife = context.WithCancel(context.Background())
	return c
}

// Life returns a context that ends at Close.
func (c *Client) Life() context.Context { return c.life }

// Close returns once every connection and goroutine is gone. It may be called
// more than once.
func (c *Client) Close() {
	c.closing.Lock()
	c.endLife()
	c.closing.Unlock()
	c.goroutines.Wait()
	if conn := c.Conn(); conn != nil {
		conn.close()
	}
}

// Go runs work, which must end soon after Life does, and closes the returned
// channel when it has.
func (c *Client) Go(work func()) <-chan struct{} {
	done := make(chan struct{})
	finish := func() {
		defer close(done)
		work()
	}
	c.closing.Lock()
	open := c.life.Err() == nil
	if open {
		c.goroutines.Go(finish)
	}
	c.closing.Unlock()
	if !open {
		finish()
	}
	return done
}

// Conn returns the connection that Connect made last, or nil.
func (c *Client) Conn() *Conn { return c.conn.Load() }

func (c *Client) dial(ctx context.Context) (*Conn, error) {
	kafka, err := kafkaio.Dial(ctx, c.Address.Brokers, c.config.Kafka)
	if err != nil {
		return nil, err
	}
	return &Conn{
		Marks: marklog.New(kafka, c.Address.MarksTopic), schemas: kafka.SchemaLog(c.Address.SchemasTopic),
		kafka: kafka, close: sync.OnceFunc(kafka.Close),
	}, nil
}

// Connect dials and reads the newest mark. If accept agrees, the new connection
// takes the place of the Client's.
func (c *Client) Connect(ctx context.Context, accept func(*Conn, marklog.Head) error) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	head, err := conn.Marks.Head(ctx)
	if err == nil && head.Mark != nil {
		conn.Namespace = head.Mark.Namespace
	}
	if err == nil {
		err = accept(conn, head)
	}
	c.closing.Lock()
	defer c.closing.Unlock()
	if err == nil && c.life.Err() != nil {
		err = ErrClosed
	}
	unused := conn
	if err == nil {
		unused = c.conn.Swap(conn)
	}
	if unused != nil {
		unused.close()
	}
	return err
}

// Retry repeats a request to Kafka, aloud, until it succeeds or cannot.
func (c *Client) Retry(ctx context.Context, what string, attempt func() error) error {
	err := retry.Forever(ctx, c.config.Logger, what, func() error {
		err := attempt()
		if err != nil && ctx.Err() == nil && retry.Transient(err) {
			c.Retries.Add(1)
		}
		return err
	})
	return c.ExplainMissingTopic(ctx, err)
}

// ExplainMissingTopic tells a namespace that is gone from the loss of one of its
// topics, and keeps other errors.
func (c *Client) ExplainMissingTopic(ctx context.Context, err error) error {
	missing, ok := errors.AsType[*kafkaio.TopicGoneError](err)
	if !ok {
		return err
	}
	dropped := missing.Partition.Topic == c.Address.MarksTopic
	if conn := c.Conn(); !dropped && conn != nil {
		_, _, probe := conn.kafka.Bounds(ctx, kafkaio.Partition{Topic: c.Address.MarksTopic})
		_, dropped = errors.AsType[*kafkaio.TopicGoneError](probe)
	}
	if dropped {
		return c.gone(missing)
	}
	return runs.Loss(watermark.Partition(missing.Partition), 0, "%v", missing)
}

func (c *Client) gone(cause error) error {
	return retry.Permanentf("%w: %s was dropped or made anew (%w); once it is published again, start from its snapshot",
		unbottle.ErrNamespaceGone, c.config.Namespace, cause)
}
