package faultproxy

import "time"

// Network is the proxies in front of one service's nodes. Its methods are those
// of [Proxy], for all of them.
type Network []*Proxy

func (n Network) Addrs() (addrs []string) {
	for _, p := range n {
		addrs = append(addrs, p.Addr)
	}
	return addrs
}

func (n Network) Conns() (conns []*Conn) {
	for _, p := range n {
		conns = append(conns, p.Conns()...)
	}
	return conns
}

func (n Network) Cut() {
	for _, p := range n {
		p.Cut()
	}
}

func (n Network) SetAway(away bool) {
	for _, p := range n {
		p.SetAway(away)
	}
}

func (n Network) SetDelay(delay time.Duration) {
	for _, p := range n {
		p.SetDelay(delay)
	}
}
