package cli

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"
)

const (
	redrawEvery = 250 * time.Millisecond
	logEvery    = 5 * time.Second
	barWidth    = 16
)

// progress is how far some work has come. The zero progress is no work.
type progress struct {
	what        string
	done, total int64 // total is zero if unknown, and may be a guess
	bytes       bool  // the unit, which is otherwise rows
}

// showProgress reports on work until stop is called: as a bar on a terminal, and
// as a log line now and then elsewhere.
func (a *app) showProgress(ctx context.Context, current func() progress) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		interval, show := logEvery, func(p progress, perSecond float64) {
			if p.what != "" {
				a.log.Info(p.what, "progress", p.figures(perSecond))
			}
		}
		if a.stderr.size != nil {
			interval, show = redrawEvery, func(p progress, perSecond float64) { a.stderr.show(p.bar(perSecond)) }
		}
		defer show(progress{}, 0)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for pace := (pace{}); ; {
			select {
			case now := <-ticker.C:
				p := current()
				show(p, pace.measure(p, now))
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// pace measures a rate from the first sight of some work.
type pace struct {
	first progress
	since time.Time
}

func (m *pace) measure(p progress, now time.Time) (perSecond float64) {
	if p.what != m.first.what || p.done < m.first.done || m.since.IsZero() {
		m.first, m.since = p, now
		return 0
	}
	return float64(p.done-m.first.done) / now.Sub(m.since).Seconds()
}

func (p progress) bounded() bool { return p.total > 0 && p.total >= p.done && p.done >= 0 }

func (p progress) bar(perSecond float64) string {
	switch {
	case p.what == "":
		return ""
	case !p.bounded():
		return p.what + " " + p.figures(perSecond)
	}
	filled := int(barWidth * float64(p.done) / float64(p.total))
	return fmt.Sprintf("%s [%-*s] %s", p.what, barWidth, strings.Repeat("=", filled), p.figures(perSecond))
}

func (p progress) figures(perSecond float64) string {
	amount := func(n int64) string {
		if p.bytes {
			return formatBytes(n)
		}
		return formatCount(n) + " rows"
	}
	line := amount(p.done)
	if p.bounded() {
		line = fmt.Sprintf("%.0f%%, %s", math.Floor(100*float64(p.done)/float64(p.total)), line)
	}
	if perSecond > 0 {
		line += ", " + amount(int64(perSecond)) + "/s"
	}
	if perSecond > 0 && p.bounded() {
		line += ", " + formatSeconds(float64(p.total-p.done)/perSecond) + " left"
	}
	return line
}

// catchUp turns a position and its lag into progress, while the lag is large.
type catchUp struct{ from int64 }

func (c *catchUp) progress(position, lag int64) progress {
	const noticeable = 8 << 20
	if lag < noticeable && c.from == 0 || lag < noticeable/8 || position < c.from {
		c.from = 0
		return progress{}
	}
	if c.from == 0 {
		c.from = position
	}
	return progress{what: "catching up", done: position - c.from, total: position - c.from + lag, bytes: true}
}
