package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/unbottle/unbottle"
)

// readEnvironment fills the flags that the command line left out.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || flag.Name == "help" || flag.Name == "version" || err != nil {
			return
		}
		name := "UNBOTTLE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		if path := os.Getenv(name + "_FILE"); path != "" && value == "" {
			name += "_FILE"
			value, err = readValueFile(path)
			if err == nil && slices.Contains(neverEmpty, flag.Name) && strings.TrimSpace(value) == "" {
				err = fmt.Errorf("%s is empty: write the value of --%s in it, or unset the variable", path, flag.Name)
			}
		}
		if err == nil && value != "" {
			err = flags.Set(flag.Name, value)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
	})
	return err
}

// neverEmpty are the flags where nothing would mean every table, every column or the default database.
var neverEmpty = []string{"source", "target", "registry", "namespace", "tables", "publication", "set", "exclude-columns", "hash-columns", "map-schema", "map-table"}

// refuseEmpty catches a shell variable that was not set.
func refuseEmpty(flags *pflag.FlagSet) error {
	for _, name := range neverEmpty {
		if flag := flags.Lookup(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), `[" ]`) == "" {
			return fmt.Errorf("--%s is empty: give it a value", name)
		}
	}
	return nil
}

// choices lists the values that a shell offers for a flag.
var choices = map[string][]string{
	"log-format": {"text", "json"},
	"log-level":  {"debug", "info", "warn", "error"},
	"keyless":    {"refuse", "full", "allow"},
	"on-rewrite": {"copy", "warn"},
	"layout":     {"per-table", "single"},
	"from":       {"snapshot", "now"},
	"kafka-sasl": {"plain", "scram-sha-256", "scram-sha-512"},
}

func completeChoices(command *cobra.Command) {
	for name, values := range choices {
		// This fails for a flag that the command lacks or has from its parent.
		_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
}

// requireFlags makes flags mandatory.
func requireFlags(command *cobra.Command, names ...string) {
	for _, name := range names {
		_ = command.MarkFlagRequired(name) // fails only for a flag that is not defined
	}
}

// list is a flag of comma-separated items, which may be repeated. It tolerates
// spaces and empty items, and leaves commas inside double quotes alone.
type list []string

func (l *list) String() string { return strings.Join(*l, ",") }
func (l *list) Type() string   { return "list" }

func (l *list) Set(text string) error {
	quoted := false
	items := strings.FieldsFunc(text, func(r rune) bool {
		quoted = quoted != (r == '"')
		return (r == ',' || r == '\n') && !quoted
	})
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" {
			*l = append(*l, item)
		}
	}
	return nil
}

func (l list) tableNames() (names []unbottle.TableName, err error) {
	for _, item := range l {
		name, err := unbottle.ParseTableName(item)
		if err != nil {
			return nil, usageError{err}
		}
		names = append(names, name)
	}
	return names, nil
}

// columnName splits off the last part of a name, which may be quoted.
var columnName = regexp.MustCompile(`^(.+)\.((?:U&)?"(?:[^"]|"")+"|[^".]+)$`)

func (l list) columnNames() (map[unbottle.TableName][]string, error) {
	columns := map[unbottle.TableName][]string{}
	for _, item := range l {
		parts := columnName.FindStringSubmatch(item)
		if parts == nil {
			return nil, usagef("%q is not a column's name: write orders.total or public.orders.total", item)
		}
		names, err := list(parts[1:]).tableNames() // a column's name is quoted and folded as a table's is
		if err != nil {
			return nil, err
		}
		columns[names[0]] = append(columns[names[0]], names[1].Name)
	}
	return columns, nil
}

// lsnFlag is an LSN with no default.
type lsnFlag struct{ unbottle.LSN }

func (l *lsnFlag) Type() string { return "LSN" }

func (l *lsnFlag) String() string {
	if l.LSN == 0 {
		return ""
	}
	return l.LSN.String()
}

// Set keeps 0/0, which every position has reached, from meaning "no limit".
func (l *lsnFlag) Set(text string) error {
	lsn, err := unbottle.ParseLSN(text)
	l.LSN = max(lsn, 1)
	return err
}

// byteSize is a flag such as 512kB or 16MB, in powers of 1024 as in Postgres.
type byteSize int64

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmg])i?)?b?$`)

func (b *byteSize) String() string { return strings.ReplaceAll(formatBytes(int64(*b)), " ", "") }
func (b *byteSize) Type() string   { return "size" }

func (b *byteSize) Set(text string) error {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("write a size such as 512kB, 16MB or 1GB")
	}
	size, _ := strconv.ParseFloat(parts[1], 64) // too large a number gives infinity
	if parts[2] != "" {
		size *= math.Pow(1024, float64(1+strings.Index("kmg", parts[2])))
	}
	if size < 1 || size > 1<<40 {
		return errors.New("the size is out of range")
	}
	*b = byteSize(size)
	return nil
}

// byteRate is a flag such as 20MB/s or 20MB. Zero is no limit.
type byteRate byteSize

func (r *byteRate) Type() string { return "rate" }

func (r *byteRate) String() string {
	if *r == 0 {
		return ""
	}
	return (*byteSize)(r).String() + "/s"
}

func (r *byteRate) Set(text string) error {
	if text = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/s"); text == "0" {
		*r = 0
	} else if (*byteSize)(r).Set(text) != nil {
		return errors.New("write bytes a second, such as 512kB/s or 20MB/s, or 0 for no limit")
	}
	return nil
}

// duration is a flag such as 36h or 7d.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	text, unit := strings.TrimSpace(text), time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = days+"h", 24
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 || parsed > math.MaxInt64/unit {
		return errors.New("write a duration such as 90m, 36h or 7d")
	}
	*d = duration(parsed * unit)
	return nil
}
