package settlement

import (
	"context"
	"errors"
	"fmt"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// A Channel pays withdrawals individually. An error means that the outcome is unknown. The file channel uses
// Export and Import instead, and records the same domain.TransferResult values.
type Channel interface {
	// Transfer requests the payment of w to destination. The channel pays each transfer number at most once.
	Transfer(ctx context.Context, w domain.Withdrawal, destination domain.Destination, trace string) (domain.TransferResult, error)
	// Query returns the outcome of w, or ErrTransferNotFound if the channel has no record of its transfer number.
	Query(ctx context.Context, w domain.Withdrawal, trace string) (domain.TransferResult, error)
}

// ErrTransferNotFound means that the channel has no record of a transfer.
var ErrTransferNotFound = errors.New("the channel has no record of this transfer number")

// A Transfer identifies a batched withdrawal. It is a task's payload, so it has no personal data.
type Transfer struct {
	ID   domain.WithdrawalID `json:"withdrawal_id"`
	User domain.UserID       `json:"user_id"`
}

// PayWithdrawal submits a batched withdrawal and records its outcome. After an error the outcome is unknown: no
// balance changes, and the caller must retry. channel must be the one that settings describe.
func PayWithdrawal(
	ctx context.Context, store *eventstore.Store, service *commands.Service, settings *domain.Settings,
	channel Channel, metadata commands.Metadata, transfer Transfer,
) error {
	if err := store.CheckOutbound(ctx); err != nil {
		return err
	}
	state, isFirstAttempt, err := service.SubmitWithdrawal(ctx, metadata, transfer.ID, transfer.User, settings)
	if err != nil || state.Status != domain.WithdrawalIsProcessing {
		return err
	}
	if store.IsHeld() { // SubmitWithdrawal's transaction can be the first to reach a restored database
		return eventstore.ErrHeld
	}
	w := state.Withdrawal
	var result domain.TransferResult
	if !isFirstAttempt {
		result, err = channel.Query(ctx, w, metadata.Trace)
	}
	if isFirstAttempt || errors.Is(err, ErrTransferNotFound) {
		destinations, readErr := readPayableDestinations(ctx, store, w)
		if readErr != nil {
			return readErr
		}
		result, err = channel.Transfer(ctx, w, destinations[w.ID], metadata.Trace)
	}
	if err != nil {
		return fmt.Errorf("the outcome is unknown: %w", err)
	}
	_, _, err = service.RecordWithdrawalResults(ctx, metadata, commands.WithdrawalResult{ID: w.ID, User: w.User, TransferResult: result})
	return err
}

// readPayableDestinations returns the verified clear destination of every withdrawal, or an error.
func readPayableDestinations(ctx context.Context, store *eventstore.Store, withdrawals ...domain.Withdrawal) (map[domain.WithdrawalID]domain.Destination, error) {
	destinations, err := store.ReadWithdrawalDestinations(ctx, withdrawals...)
	if err != nil {
		return nil, err
	}
	for _, w := range withdrawals {
		if _, ok := destinations[w.ID]; !ok {
			return nil, fmt.Errorf("%s cannot be paid: the row of table destinations with ref %q is missing or does not match that commitment; restore it from a backup", w.ID, w.DestinationRef)
		}
	}
	return destinations, nil
}
