-- Revenue per country, from payloads like {"country": "DE", "amount": 19.99}.
-- topics: orders.*
-- fields: country STRING, amount DECIMAL(18, 2)
SELECT country, count(*) AS orders, sum(amount) AS revenue
FROM messages
GROUP BY country
ORDER BY revenue DESC, country
