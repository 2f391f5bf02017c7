package cli

// The library's messages name its settings as fields, such as Config.MaxRowBytes. The
// command says them as flags.

import (
	"log/slog"
	"regexp"
	"strings"

	"github.com/unbottle/unbottle/internal/admin"
)

var (
	fieldName = regexp.MustCompile(`\b(?:producer\.|consumer\.|pgsink\.)?(?:Config|MirrorOptions)\.([A-Z]\w*)`)
	wordStart = regexp.MustCompile(`([a-z])([A-Z])`)
	// otherFlags are those that are not named after their fields.
	otherFlags = map[string]string{
		"CopyBytesPerSecond": "copy-rate", "MapSchemas": "map-schema", "MapTables": "map-table", "Name": "sink", "SchemaChanges": "ddl",
	}
)

func inFlags(text string) string {
	return fieldName.ReplaceAllStringFunc(text, func(field string) string {
		field = field[strings.LastIndex(field, ".")+1:]
		if flag, ok := otherFlags[field]; ok {
			return "--" + flag
		}
		return "--" + strings.ToLower(wordStart.ReplaceAllString(field, "$1-$2"))
	})
}

// attrInFlags is a ReplaceAttr for the log.
func attrInFlags(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == "ddl" || attr.Key == "statement" { // the user's own SQL
		return attr
	}
	switch value := attr.Value.Any().(type) {
	case string:
		attr.Value = slog.StringValue(inFlags(value))
	case error:
		attr.Value = slog.StringValue(inFlags(value.Error()))
	}
	return attr
}

// statusInFlags rewords what producers and sinks have stored.
func statusInFlags(status *admin.Status) {
	for i, table := range status.LeftOut {
		status.LeftOut[i].Reason = inFlags(table.Reason)
	}
	for i, table := range status.Stalled {
		status.Stalled[i].Reason = inFlags(table.Reason)
	}
	for i, consumer := range status.Consumers {
		status.Consumers[i].Waiting = inFlags(consumer.Waiting)
	}
}
