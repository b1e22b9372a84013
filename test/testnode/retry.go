package testnode

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/test/testenv"
)

const batchPath = "/v1/claims/batch"

// WithoutRetries returns a copy of c that sends each request once, for a test that expects a database failure.
func (c Client) WithoutRetries() Client {
	c.disablesRetries = true
	return c
}

func isTransientProblem(problem M) bool {
	return problem["status"] == json.Number("503") && testenv.IsTransientFailure(problem.GetString("detail"))
}

func isUnknownOutcome(problem M) bool {
	return problem.GetString("code") == domain.ErrOutcomeUnknown.Code
}

// sendWithRetries repeats a request after a transient failure, as the API documents. If an attempt had an
// unknown outcome, a replay is taken to be that attempt's result, and is reported as a first execution.
func (c Client) sendWithRetries(method, path string, body any, headers []string) (r *Response) {
	c.T.Helper()
	hadUnknownOutcome := false
	testenv.RetryWhile(func() bool {
		r = c.sendOnce(method, path, body, headers)
		hadUnknownOutcome = hadUnknownOutcome || isUnknownOutcome(r.M)
		return isTransientProblem(r.M)
	})
	if hadUnknownOutcome {
		r.HadUnknownOutcome = true
		r.Header.Del("Idempotent-Replayed")
		if method == http.MethodPost && strings.HasSuffix(path, "/claims") && r.Status == http.StatusOK {
			r.Status = http.StatusCreated
		}
	}
	if path == batchPath && r.Status == http.StatusOK {
		c.retryBatchItems(body, headers, r)
	}
	return r
}

// retryBatchItems repeats the claims of a batch that had a transient failure, and merges their results into r.M and
// their consistency tokens into r.Header.
func (c Client) retryBatchItems(body any, headers []string, r *Response) {
	c.T.Helper()
	results := r.M["results"].([]any)
	hadUnknownOutcome := make([]bool, len(results))
	testenv.RetryWhile(func() bool {
		var failedIndexes []int
		for i, result := range r.GetList("results") {
			if problem := result.GetObject("error"); isTransientProblem(problem) {
				failedIndexes = append(failedIndexes, i)
				hadUnknownOutcome[i] = hadUnknownOutcome[i] || isUnknownOutcome(problem)
			}
		}
		if len(failedIndexes) == 0 {
			return false
		}
		retried := c.sendOnce(http.MethodPost, batchPath, M{"claims": c.selectClaims(body, failedIndexes)}, headers)
		if retried.Status != http.StatusOK {
			return isTransientProblem(retried.M)
		}
		for i, result := range retried.GetList("results") {
			if hadUnknownOutcome[failedIndexes[i]] && result.GetInt("status") == http.StatusOK {
				result["status"] = json.Number("201")
			}
			results[failedIndexes[i]] = map[string]any(result)
		}
		r.Header.Set(consistencyHeader, strings.Trim(r.Header.Get(consistencyHeader)+","+retried.Header.Get(consistencyHeader), ","))
		return true
	})
}

// selectClaims returns the claims at indexes of a batch request's body.
func (c Client) selectClaims(body any, indexes []int) (claims []json.RawMessage) {
	var batch struct{ Claims []json.RawMessage }
	text, _ := encodeBody(body) // the first attempt has encoded it
	if !assert.NoError(c.T, json.Unmarshal([]byte(text), &batch)) {
		return nil
	}
	for _, i := range indexes {
		claims = append(claims, batch.Claims[i])
	}
	return claims
}
