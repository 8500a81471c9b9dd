select
    flight_date,
    carrier,
    count(*) as flights,
    count(arr_delay) as arrivals,
    avg(arr_delay) as mean_arr_delay
from {{ source('raw', 'flights') }}
group by flight_date, carrier
