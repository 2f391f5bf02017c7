package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// startSource puts the source behind a veth pair, or else on loopback. Even a kill
// leaves nothing for long: the namespace ends with the server, and the pair with it.
func (l *lab) startSource(ctx context.Context) error {
	s, err := pgserver.Start(ctx, pgserver.Options{Settings: postgresSettings, OwnNetwork: true})
	if err == nil {
		near, far := deviceNames("v")
		if err = ip(ctx, 0, "link add %s type veth peer name %s", near, far); err == nil {
			// Closing sockets can keep the namespace for minutes. If none does, the pair has gone already.
			l.atEnd(func() { _ = ip(context.WithoutCancel(ctx), 0, "link delete %s", near) })
			s.Host, err = join(ctx, near, far, s.PID())
		}
		if err == nil {
			l.apart = true
			return l.adopt(ctx, &l.source, s)
		}
		s.Stop()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	fmt.Printf("The source is on LOOPBACK, since it could not get a network namespace (%v).\n"+
		"For one, run as root, with the programs ip and nsenter.\n", err)
	return l.startOnLoopback(ctx, &l.source)
}

// A link is how contenders reach the source. The load and the checks never take a delayed one.
type link struct {
	host string
	// forwarder is nil unless the link is delayed.
	forwarder *forwarder
}

func (k link) url(source server, database string) string {
	return strings.Replace(source.URL(database), source.Host, k.host, 1)
}

// delayLink gives the source a second link, whose packets pass a forwarder.
func (l *lab) delayLink(ctx context.Context) (k link, err error) {
	near, far := deviceNames("t")
	if k.forwarder, err = startForwarder(near, far); err != nil {
		return k, fmt.Errorf("make the delayed link, which needs /dev/net/tun: %w", err)
	}
	if k.host, err = join(ctx, near, far, l.source.PID()); err != nil {
		return k, errors.Join(err, k.forwarder.stop())
	}
	return k, nil
}

func deviceNames(kind string) (near, far string) {
	name := fmt.Sprint("ubench", kind, os.Getpid())
	return name, name + "s"
}

// join moves far into the namespace of a process, brings both devices up, and
// returns the address of far.
func join(ctx context.Context, near, far string, pid int) (string, error) {
	routes, err := exec.CommandContext(ctx, "ip", "-4", "route", "show", "table", "all").Output()
	if err != nil {
		return "", fmt.Errorf("list the routes: %w", err)
	}
	subnet, err := freeSubnet(string(routes))
	if err == nil {
		err = ip(ctx, 0, "link set %s netns %d", far, pid)
	}
	up := func(pid int, device string, address netip.Addr) {
		if err == nil {
			err = ip(ctx, pid, "address add %s/%d dev %s", address, subnet.Bits(), device)
		}
		if err == nil {
			// A queue of the default length would drop packets while the forwarder waits for a core.
			err = ip(ctx, pid, "link set %s txqueuelen 30000 up", device)
		}
	}
	ours := subnet.Addr().Next()
	up(0, near, ours)
	up(pid, far, ours.Next())
	return ours.Next().String(), err
}

// ip runs that program in the namespace of a process, or in ours if pid is 0.
func ip(ctx context.Context, pid int, format string, args ...any) error {
	words := strings.Fields("ip " + fmt.Sprintf(format, args...))
	if pid != 0 {
		words = append([]string{"nsenter", "--net", "--target", strconv.Itoa(pid)}, words...)
	}
	if out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(words, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

// freeSubnet picks four addresses that no route names, at random so that two runs
// do not race. It prefers the range that RFC 2544 keeps for benchmarks.
func freeSubnet(routes string) (netip.Prefix, error) {
	var taken []netip.Prefix
	for word := range strings.FieldsSeq(routes) {
		if !strings.Contains(word, "/") {
			word += "/32"
		}
		// Wider routes stand in for the default one, as a VPN's do.
		if route, err := netip.ParsePrefix(word); err == nil && route.Bits() >= 8 {
			taken = append(taken, route)
		}
	}
	for _, pool := range [][2]byte{{198, 18}, {172, 30}, {10, 213}} {
		for range 100 {
			subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{pool[0], pool[1], byte(rand.IntN(256)), byte(4 * rand.IntN(64))}), 30)
			if !slices.ContainsFunc(taken, subnet.Overlaps) {
				return subnet, nil
			}
		}
	}
	return netip.Prefix{}, errors.New("routes cover all of 198.18.0.0/16, 172.30.0.0/16 and 10.213.0.0/16: free one of these")
}

// roundTrip is the median time of an empty query, in milliseconds.
func roundTrip(ctx context.Context, url string) (float64, error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	times := make([]float64, 201)
	for i := range times {
		began := time.Now()
		if err := conn.Ping(ctx); err != nil {
			return 0, err
		}
		times[i] = 1000 * time.Since(began).Seconds()
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
