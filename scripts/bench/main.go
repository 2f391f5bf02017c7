// Command bench measures unbottle and its peers on real servers that it starts
// itself. It needs Linux, for /proc. Run it as `make bench ARGS=-h`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	rounds  int
	scale   float64
	skip    []string
	profile string
}

// scaled shrinks or grows a workload's size.
func (o options) scaled(n int) int { return max(1, int(float64(n)*o.scale)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); ctx.Err() != nil {
		fmt.Fprintln(os.Stderr, "bench: interrupted")
		os.Exit(130)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var opts options
	only := flag.String("only", "", "run only these `groups`, separated by commas, or none")
	skip := flag.String("skip", "", "leave out these `contenders`, separated by commas")
	list := flag.Bool("list", false, "list the groups and their contenders")
	write := flag.Bool("write", false, "put the latest results of every group into "+pagePath+" and "+chartPath)
	flag.IntVar(&opts.rounds, "rounds", 3, "measurements of each figure")
	flag.Float64Var(&opts.scale, "scale", 1, "multiply the workloads' sizes by this `factor`")
	flag.StringVar(&opts.profile, "profile", "", "collect CPU profiles in this `folder`, and keep no results")
	flag.Parse()
	if flag.NArg() > 0 || opts.rounds < 1 || !(opts.scale > 0) {
		return errors.New("give only flags, with at least one round and a scale above zero: see -h")
	}
	opts.skip = splitList(*skip)
	all := groups(opts)
	if *list {
		for _, g := range all {
			fmt.Printf("%-16s %s\n%16s (%s)\n", g.name, g.title, "", strings.Join(g.contenderNames(), ", "))
		}
		return nil
	}
	chosen, err := choose(all, *only, opts.skip)
	if err == nil && len(chosen) > 0 {
		err = runGroups(ctx, opts, chosen)
	}
	if err == nil && *write {
		err = writeDocs(all)
	}
	return err
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

func choose(all []group, only string, skip []string) (chosen []group, err error) {
	for _, name := range skip {
		if !slices.ContainsFunc(all, func(g group) bool { return slices.Contains(g.contenderNames(), name) }) {
			return nil, fmt.Errorf("there is no contender %q: see -list", name)
		}
	}
	switch only {
	case "":
		return all, nil
	case "none":
		return nil, nil
	}
	for _, name := range splitList(only) {
		i := slices.IndexFunc(all, func(g group) bool { return g.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no group %q: see -list", name)
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

// runGroups goes on past a group that fails, since the others take long to repeat.
func runGroups(ctx context.Context, opts options, chosen []group) (failures error) {
	l, err := startLab(ctx, opts)
	if err != nil {
		return err
	}
	defer l.stop()
	fmt.Println(l.setting)
	for _, g := range chosen {
		began := time.Now()
		fmt.Printf("\n== %s\n", g.name)
		if g.delayed && !l.apart {
			fmt.Println("Left out: loopback has no link to delay.")
			continue
		}
		r, err := g.run(ctx, l)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			fmt.Printf("\n%s(%s took %s)\n", r.markdown(), g.name, time.Since(began).Round(time.Second))
			if opts.profile == "" {
				err = saveResult(g.name, r)
			}
		}
		if err != nil {
			fmt.Println("FAILED:", err)
			failures = errors.Join(failures, fmt.Errorf("%s failed: see above", g.name))
		}
	}
	return failures
}
