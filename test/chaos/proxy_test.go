package chaos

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

// proxy is a network between the product and one server, on loopback.
type proxy struct {
	addr  string
	to    atomic.Pointer[string]
	away  atomic.Bool  // new connections are hung up on
	delay atomic.Int64 // for each read, in nanoseconds

	mu    sync.Mutex
	links []*link
}

// link is one connection. In a direction that is lost, nothing arrives, not even
// the news that the other end has closed.
type link struct {
	client, server   net.Conn
	upLost, downLost atomic.Bool
	clientGone       atomic.Bool
}

func newProxy(t *testing.T, to string) *proxy {
	port, err := daemon.FreePort()
	require.NoError(t, err)
	p := &proxy{addr: daemon.Addr(port)}
	p.to.Store(&to)
	listener, err := net.Listen("tcp", p.addr)
	require.NoError(t, err)
	var acceptor, pumps sync.WaitGroup
	acceptor.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if l := p.connect(client); l != nil {
				pumps.Go(func() {
					p.pump(l.client, l.server, &l.upLost)
					l.clientGone.Store(true)
				})
				pumps.Go(func() { p.pump(l.server, l.client, &l.downLost) })
			}
		}
	})
	t.Cleanup(func() {
		listener.Close()
		acceptor.Wait()
		p.cut()
		pumps.Wait()
	})
	return p
}

func (p *proxy) connect(client net.Conn) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.away.Load() {
		if server, err := net.Dial("tcp", *p.to.Load()); err == nil {
			p.links = append(p.links, &link{client: client, server: server})
			return p.links[len(p.links)-1]
		}
	}
	client.Close()
	return nil
}

func (p *proxy) pump(from, to net.Conn, lost *atomic.Bool) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		time.Sleep(time.Duration(p.delay.Load()))
		if lost.Load() {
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

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.client.Close()
		l.server.Close()
	}
	p.links = nil
}

// open returns the connections that their clients have not closed.
func (p *proxy) open() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.links), func(l *link) bool { return l.clientGone.Load() })
}

// halfOpen loses all that either end sends, for good.
func (l *link) halfOpen() {
	l.upLost.Store(true)
	l.downLost.Store(true)
}

// network is the proxies in front of one service's nodes.
type network []*proxy

func (n network) addrs() (addrs []string) {
	for _, p := range n {
		addrs = append(addrs, p.addr)
	}
	return addrs
}

func (n network) open() (links []*link) {
	for _, p := range n {
		links = append(links, p.open()...)
	}
	return links
}

func (n network) cut() {
	for _, p := range n {
		p.cut()
	}
}

func (n network) setAway(away bool) {
	for _, p := range n {
		if p.away.Store(away); away {
			p.cut()
		}
	}
}

func (n network) setDelay(delay time.Duration) {
	for _, p := range n {
		p.delay.Store(int64(delay))
	}
}
