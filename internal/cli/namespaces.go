package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/registry"
)

func (a *app) namespacesCommand() *cobra.Command {
	var where cluster
	var asJSON bool
	command := &cobra.Command{
		Use:     "namespaces",
		Short:   "List the databases in a registry",
		Example: "  unbottle namespaces --registry zk://zk1:2181",
		RunE: func(command *cobra.Command, _ []string) error {
			cfg, err := where.config(a.log)
			if err != nil {
				return err
			}
			r, err := registry.Open(command.Context(), cfg)
			if err != nil {
				return err
			}
			defer r.Close()
			namespaces, err := r.List(command.Context())
			if err != nil && len(namespaces) == 0 {
				return err
			}
			if asJSON {
				return errors.Join(err, a.printJSON(append([]registry.Namespace{}, namespaces...)))
			}
			rows := [][]string{{"NAMESPACE", "DATABASE", "TABLES", "BROKERS", "PRODUCER"}}
			for _, n := range namespaces {
				rows = append(rows, []string{n.Name, n.Source.Database, strconv.Itoa(len(n.Tables)), strings.Join(n.Brokers, ","), describeProducer(n.Producer)})
			}
			return errors.Join(err, printTable(a.stdout, rows))
		},
	}
	where.registryFlag(command.Flags())
	requireFlags(command, "registry")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON, with each namespace's tables and topics")
	where.secure(command.Flags())
	return command
}

func describeProducer(p *registry.Producer) string {
	if p == nil {
		return "none"
	}
	return fmt.Sprintf("pid %d on %s", p.PID, p.Host)
}
