package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hongbao-ledger/hongbao/app/settings"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/trace"
)

// SettingsRequest returns the ledger settings that the node was given, with those that follow from its URLs.
func (c *Config) SettingsRequest() settings.Request {
	request := c.Settings
	request.Values.ChannelAddress = settings.FormatChannelAddress(c.Settlement.Endpoint.URL)
	request.Values.CallsWebhook, request.Values.CallsIssuer = c.Webhook.URL != "", c.Issuer.URL != ""
	if c.AppliesSettings { // an omitted flag then means its default
		isChannelExplicit := slices.Contains(request.Explicit, settings.ChannelFlag)
		request.Explicit = settings.ListFlags()
		if !isChannelExplicit && request.Values.ChannelAddress != "" {
			request.Values.Channel = domain.ChannelHTTP
		}
	}
	return request
}

// startSettings applies the ledger's settings and rules before any command executes.
func (n *Node) startSettings(ctx context.Context) error {
	if err := n.watchRulesSource(ctx); err != nil {
		return err
	}
	configuration, err := n.reconcileSettings(ctx)
	if err != nil {
		return err
	}
	// Rules that this build cannot read do not stop a node that replaces them.
	startErr := n.follower.Start(configuration)
	_ = n.recordRules(ctx) // the recorder logs a failure and retries
	if startErr != nil {
		configuration, err = settings.LoadForStartup(ctx, n.Store)
		if err != nil {
			return err
		}
		if err := n.follower.Start(configuration); err != nil {
			return err
		}
	}
	startWorkers(ctx, "settings", n.runRulesRecorder, func(ctx context.Context) { n.follower.Run(ctx, n.config.Log) })
	return nil
}

// reconcileSettings records the node's settings if it is the first, and otherwise checks them against the ledger's.
func (n *Node) reconcileSettings(ctx context.Context) (eventstore.Configuration, error) {
	request, metadata := n.config.SettingsRequest(), commands.Metadata{Actor: "node", Trace: trace.NewID()}
	configuration, err := settings.LoadForStartup(ctx, n.Store)
	if err != nil {
		return configuration, fmt.Errorf("read the ledger's settings: %w", err)
	}
	if n.config.AppliesSettings {
		_, err = settings.Apply(ctx, n.Store, n.Commands, metadata, request, "a development node started with these settings")
	} else if configuration.SettingsVersion == 0 {
		err = settings.Initialize(ctx, n.Commands, metadata, request)
	}
	if err == nil {
		configuration, err = settings.LoadForStartup(ctx, n.Store)
	}
	if err != nil {
		return configuration, fmt.Errorf("record the ledger's settings: %w", err)
	}
	return configuration, errors.Join(request.Check(configuration.Settings), n.config.checkRequiredURLs(&configuration.Settings))
}

// checkRequiredURLs rejects a sagas node that could not call a service which the ledger depends on.
func (c *Config) checkRequiredURLs(recorded *domain.Settings) error {
	var flag string
	switch {
	case !c.hasRole(Sagas):
		return nil
	case recorded.CallsWebhook && c.Webhook.URL == "":
		flag = settings.WebhookURLFlag
	case recorded.CallsIssuer && c.Issuer.URL == "":
		flag = settings.IssuerURLFlag
	case recorded.Channel == domain.ChannelHTTP && c.Settlement.Endpoint.URL == "":
		flag = settings.ChannelURLFlag
	default:
		return nil
	}
	return fmt.Errorf(`--%[1]s is none here, but %[2]s in the ledger's settings: a node with the sagas role needs it and its secret. `+
		`To stop calling that service, run "hongbao settings apply --%[1]s= --reason ..."`, flag, settings.Format(*recorded)[flag])
}

func (n *Node) applyConfiguration(configuration eventstore.Configuration) error {
	return errors.Join(n.Commands.SetSettings(configuration.Settings), n.applyRecordedRules(configuration.Rules))
}
