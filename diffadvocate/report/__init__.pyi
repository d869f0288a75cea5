from .bracket import plot_bracket as plot_bracket
from .checks import plot_checks as plot_checks
from .history import plot_history as plot_history
from .maps import plot_maps as plot_maps
from .page import report_html as report_html
from .scenarios import plot_advice as plot_advice
from .scenarios import plot_sensitivity as plot_sensitivity
from .summary import plot_summary as plot_summary
