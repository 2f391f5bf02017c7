package main

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// While packets are under way the forwarder wakes once a tick, not once a packet.
	tick = 100 * time.Microsecond
	// hold is short of half a millisecond by what ticks and waking add.
	hold = 400 * time.Microsecond
)

// A forwarder passes IP packets between two TUN devices, each after a delay. TCP
// runs from end to end, and so feels the delay. Not every kernel has netem.
type forwarder struct {
	lanes    [2]lane
	thread   int
	stopping atomic.Bool
	ended    chan error
}

// A lane is one direction, with its packets under way.
type lane struct {
	from, to int
	packets  []packet
}

type packet struct {
	data []byte
	due  time.Time
}

// startForwarder makes the devices. They go when it stops, or the process ends.
func startForwarder(near, far string) (*forwarder, error) {
	a, err := openTUN(near)
	if err != nil {
		return nil, err
	}
	b, err := openTUN(far)
	if err != nil {
		return nil, errors.Join(err, unix.Close(a))
	}
	f := &forwarder{lanes: [2]lane{{from: a, to: b}, {from: b, to: a}}, ended: make(chan error, 1)}
	thread := make(chan int)
	go func() {
		runtime.LockOSThread() // The thread's CPU time is then the forwarder's.
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		f.ended <- errors.Join(f.run(), unix.Close(a), unix.Close(b))
	}()
	f.thread = <-thread
	return f, nil
}

// openTUN turns offloads on, so that a packet may have 64 KB and no checksum, as on a veth pair.
func openTUN(name string) (int, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err == nil {
		err = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4)
	}
	if err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func (f *forwarder) run() error {
	buffer := make([]byte, 128<<10)
	devices := []unix.PollFd{{Fd: int32(f.lanes[0].from), Events: unix.POLLIN}, {Fd: int32(f.lanes[1].from), Events: unix.POLLIN}}
	// Go's own timers round up to a millisecond.
	pause := unix.NsecToTimespec(tick.Nanoseconds())
	for !f.stopping.Load() {
		err := errors.Join(f.lanes[0].move(buffer), f.lanes[1].move(buffer))
		if err != nil {
			return err
		}
		if len(f.lanes[0].packets)+len(f.lanes[1].packets) > 0 {
			err = unix.Nanosleep(&pause, nil)
		} else {
			_, err = unix.Poll(devices, 100)
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}

// move takes the packets that have come, and delivers those that are due.
func (l *lane) move(buffer []byte) error {
	now := time.Now()
	for {
		n, err := unix.Read(l.from, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			return fmt.Errorf("read a packet: %w", err)
		}
		l.packets = append(l.packets, packet{bytes.Clone(buffer[:n]), now.Add(hold)})
	}
	for ; len(l.packets) > 0 && l.packets[0].due.Before(now); l.packets = l.packets[1:] {
		// EIO means that the other device is not up yet.
		if _, err := unix.Write(l.to, l.packets[0].data); err != nil && !errors.Is(err, unix.EIO) {
			return fmt.Errorf("write a packet: %w", err)
		}
	}
	return nil
}

func (f *forwarder) cpuSeconds() float64 {
	// This is how pthread_getcpuclockid names a thread's clock.
	clock := int32(^f.thread<<3 | 6)
	var used unix.Timespec
	_ = unix.ClockGettime(clock, &used) // It fails only once the forwarder has, which stop reports.
	return time.Duration(used.Nano()).Seconds()
}

func (f *forwarder) stop() error {
	f.stopping.Store(true)
	return <-f.ended
}
