// Package faultproxy puts a TCP network that can fail between the product and a
// test's server, on loopback. All of it is safe for concurrent use.
package faultproxy

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

// Proxy forwards connections to one server until the test ends.
type Proxy struct {
	// Addr is where clients connect, as host:port.
	Addr string

	delay   atomic.Int64
	frozen  atomic.Bool
	carried atomic.Int64

	mu     sync.Mutex
	server string
	away   bool
	conns  []*Conn
}

// New starts a proxy in front of the server at host:port.
func New(t testing.TB, server string) *Proxy {
	t.Helper()
	port, err := daemon.FreePort()
	require.NoError(t, err)
	p := &Proxy{Addr: daemon.Addr(port), server: server}
	listener, err := net.Listen("tcp", p.Addr)
	require.NoError(t, err)
	var acceptor, pumps sync.WaitGroup
	acceptor.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if c := p.connect(client); c != nil {
				pumps.Go(func() {
					p.pump(c.Client, c.Server, &c.requestsLost)
					c.clientGone.Store(true)
				})
				pumps.Go(func() { p.pump(c.Server, c.Client, &c.repliesLost) })
			}
		}
	})
	t.Cleanup(func() {
		listener.Close()
		acceptor.Wait()
		p.Cut()
		pumps.Wait()
	})
	return p
}

func (p *Proxy) connect(client net.Conn) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.away {
		if server, err := net.Dial("tcp", p.server); err == nil {
			c := &Conn{Client: client, Server: server}
			p.conns = append(p.conns, c)
			return c
		}
	}
	client.Close()
	return nil
}

func (p *Proxy) pump(from, to net.Conn, lost *atomic.Bool) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.carried.Add(int64(n))
		time.Sleep(time.Duration(p.delay.Load()))
		if lost.Load() || p.frozen.Load() {
			if err != nil {
				return
			}
			continue
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			from.Close()
			to.Close()
			return
		}
	}
}

// Server returns the address that new connections go to.
func (p *Proxy) Server() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.server
}

// SetServer sends new connections to another server.
func (p *Proxy) SetServer(server string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server = server
}

// Cut closes both ends of every connection. New ones work.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		c.Client.Close()
		c.Server.Close()
	}
	p.conns = nil
}

// SetAway cuts every connection and hangs up on new ones, or ends that.
func (p *Proxy) SetAway(away bool) {
	p.mu.Lock()
	p.away = away
	p.mu.Unlock()
	if away {
		p.Cut()
	}
}

// SetFrozen loses all that is sent, on new connections too, or ends that.
func (p *Proxy) SetFrozen(frozen bool) { p.frozen.Store(frozen) }

// SetDelay holds up each read in either direction.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// Bytes returns how much has been sent in both directions.
func (p *Proxy) Bytes() int64 { return p.carried.Load() }

// Conns returns the connections that their clients have not closed, oldest first.
func (p *Proxy) Conns() []*Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.conns), func(c *Conn) bool { return c.clientGone.Load() })
}

// Conn is one connection through a proxy. In a direction that is lost nothing
// arrives any more, not even the news that the other end has closed.
type Conn struct {
	// Client and Server are the proxy's sockets to each.
	Client, Server net.Conn

	requestsLost, repliesLost, clientGone atomic.Bool
}

// LoseRequests loses what the client sends.
func (c *Conn) LoseRequests() { c.requestsLost.Store(true) }

// LoseReplies loses what the server sends.
func (c *Conn) LoseReplies() { c.repliesLost.Store(true) }

// HalfOpen loses what either sends.
func (c *Conn) HalfOpen() {
	c.LoseRequests()
	c.LoseReplies()
}
