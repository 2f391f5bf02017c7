package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// terminalHandler logs for a person: the time of day, the level and the message,
// and then the attributes as slog's text handler writes them.
type terminalHandler struct {
	slog.Handler // writes only the attributes, to attrs
	out          io.Writer
	mu           *sync.Mutex
	attrs        *bytes.Buffer
}

func newTerminalHandler(out io.Writer, level slog.Level) terminalHandler {
	attrs := new(bytes.Buffer)
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey || attr.Key == slog.LevelKey || attr.Key == slog.MessageKey {
			return slog.Attr{}
		}
		return attrInFlags(nil, attr)
	}}
	return terminalHandler{slog.NewTextHandler(attrs, options), out, new(sync.Mutex), attrs}
}

func (h terminalHandler) Handle(ctx context.Context, record slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attrs.Reset()
	if err := h.Handler.Handle(ctx, record); err != nil {
		return err
	}
	line := fmt.Sprintf("%s %-5s %s  %s", record.Time.Format(time.TimeOnly), record.Level, printable(inFlags(record.Message)), h.attrs)
	_, err := fmt.Fprintln(h.out, strings.TrimSpace(line))
	return err
}

func (h terminalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.Handler = h.Handler.WithAttrs(attrs)
	return h
}

func (h terminalHandler) WithGroup(name string) slog.Handler {
	h.Handler = h.Handler.WithGroup(name)
	return h
}
