package api

import (
	"encoding/json/jsontext"
	"net/http"

	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// GetClaimStatus returns the HTTP status of a successful claim.
func GetClaimStatus(isReplayed bool) int {
	if isReplayed {
		return http.StatusOK
	}
	return http.StatusCreated
}

func (s *Server) claimShare(x *exchange, body app.ClaimRequest) error {
	claim, commit, err := s.app.ClaimShare(x.context(), &x.call, x.packetID(), body)
	if err != nil {
		return err
	}
	x.setConsistencyToken(commit)
	return x.writeJSON(GetClaimStatus(commit.Replayed), jsonContentType, claim)
}

// A batchRequest leaves its items encoded, so that a malformed item fails alone.
type batchRequest struct {
	Claims []jsontext.Value `json:"claims"`
}

type batchItemResponse struct {
	Status int           `json:"status"`
	Claim  *domain.Claim `json:"claim,omitzero"`
	Error  *problem      `json:"error,omitzero"`
}

func (s *Server) claimBatch(x *exchange, body batchRequest) error {
	items := make([]app.BatchItem, len(body.Claims))
	for i, text := range body.Claims {
		err := decodeJSON(text, &items[i])
		items[i].DecodeErr = err
	}
	results, token, err := s.app.ClaimBatch(x.context(), &x.call, items)
	if err != nil {
		return err
	}
	responses := make([]batchItemResponse, len(results))
	for i, result := range results {
		if result.Err != nil {
			itemProblem := s.newProblem(x, result.Err)
			responses[i] = batchItemResponse{Status: itemProblem.Status, Error: itemProblem}
		} else {
			responses[i] = batchItemResponse{Status: GetClaimStatus(result.Replayed), Claim: &results[i].Value}
		}
	}
	x.gin.Header(consistencyTokenHeader, token.String())
	return x.writeResult(map[string][]batchItemResponse{"results": responses}, nil)
}

type grabResponse struct {
	Result queries.GrabResult `json:"result"`
}

func (s *Server) grabPacket(x *exchange, body app.GrabRequest) error {
	result, err := s.app.GrabPacket(x.context(), &x.call, x.newPacketRequest(), body)
	return x.writeResult(&grabResponse{result}, err)
}
