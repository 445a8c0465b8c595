-- mish(x) = x * tanh(log(1 + e^x)) = x * n / (n + 2), where n = e^x * (e^x + 2)
kiln.activation {
  name = "mish",
  apply = function(x, real)
    local e, n = real:temp("e"), real:temp("n")
    real:bounded("min", e, x, "20.0") -- from here on the quotient is 1, and n must not overflow
    real:exp(e, e)
    ptx [[
      add.rn.${real.type} $n, $e, 2.0;
      mul.rn.${real.type} $n, $n, $e;
      add.rn.${real.type} $e, $n, 2.0;
    ]]
    real:divide(n, n, e)
    real:bounded("max", x, x, real.lowest) -- minus infinity times zero would be NaN
    ptx [[ mul.rn.${real.type} $x, $x, $n; ]]
  end,
}
